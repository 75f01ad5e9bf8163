//! Downloading, from a mock hub on the loopback interface.

use crate::resnets::Saved;
use crate::sandbox::{Outcome, Sandbox, assert_says};
use ring::digest::{SHA256, digest};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

struct Server {
    port: u16,
    requests: Receiver<String>,
}

impl Server {
    /// Answers each request with the bytes that `respond` gives for its path, and hangs up.
    fn start(mut respond: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, (log, requests)) = (listener.local_addr().unwrap().port(), mpsc::channel());
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                let answer = respond(head.split(' ').nth(1).unwrap());
                log.send(head).unwrap();
                stream.write_all(&answer).unwrap();
            }
        });
        Server { port, requests }
    }

    /// Serves a model at any path, with each file's whole response changed by `edit`.
    fn with_model(edit: impl FnMut(&str, &mut Vec<u8>) + Send + 'static) -> Server {
        Server::with_files(Saved::transformers().files(), edit)
    }

    fn with_files(
        files: Vec<(&'static str, Vec<u8>)>,
        mut edit: impl FnMut(&str, &mut Vec<u8>) + Send + 'static,
    ) -> Server {
        Server::start(move |path| {
            let wanted = path.rsplit('/').next().unwrap().replace("%20", " ");
            let Some((name, contents)) = files.iter().find(|(name, _)| *name == wanted) else {
                return response("404 Not Found", b"");
            };
            let mut answer = response("200 OK", contents);
            edit(name, &mut answer);
            answer
        })
    }

    /// The heads of the requests since the last call.
    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }

    fn classify(&self, sandbox: &Sandbox, options: &str) -> Command {
        let mut command = sandbox.oxidnn(&format!("classify {options}"));
        command.env("HF_ENDPOINT", format!("http://127.0.0.1:{}/", self.port));
        command
    }
}

fn response(status_and_headers: &str, body: &[u8]) -> Vec<u8> {
    let ending = format!("Connection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [format!("HTTP/1.1 {status_and_headers}\r\n{ending}").as_bytes(), body].concat()
}

fn cached_files(sandbox: &Sandbox) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path("cache/hub/microsoft/resnet-50")).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_default_model_is_downloaded_once() {
    let (hub, sandbox) = (Server::with_model(|_, _| ()), Saved::transformers().in_sandbox());
    let expected = sandbox.oxidnn("classify --model model").succeeds();

    let (stdout, stderr) = hub.classify(&sandbox, "").exits_with(0);
    assert_eq!(stdout, expected);
    assert_says(&stderr, &["Downloading model.safetensors of microsoft/resnet-50"]);
    let requests = hub.requests();
    assert_says(&requests[0], &["GET /microsoft/resnet-50/resolve/main/config.json "]);
    assert!(!requests.concat().to_lowercase().contains("authorization"));
    let files = ["config.json", "model.safetensors", "preprocessor_config.json"];
    assert_eq!(cached_files(&sandbox), files);

    assert_eq!(hub.classify(&sandbox, "").exits_with(0), (expected, String::new()));
    assert_eq!(hub.requests(), [""; 0]);

    sandbox.write("cache/hub/microsoft/resnet-50/model.safetensors", "damaged");
    hub.classify(&sandbox, "").fails_saying(&["delete", "model.safetensors"]);
}

#[test]
fn the_token_follows_a_redirect_within_the_hub_but_not_to_another_host_or_port() {
    for host in ["localhost", "127.0.0.1"] {
        let storage = Server::with_model(|_, _| ());
        let storage_port = storage.port;
        let hub = Server::start(move |path| {
            let location = match path.strip_prefix("/moved") {
                None => format!("/moved{path}"),
                Some(path) => format!("http://{host}:{storage_port}{path}"),
            };
            response(&format!("302 Found\r\nLocation: {location}"), b"")
        });
        hub.classify(&Sandbox::new(), "--model me/private").env("HF_TOKEN", "sesame").succeeds();

        let has_token = |server: &Server| -> Vec<bool> {
            server.requests().iter().map(|head| head.contains("Bearer sesame")).collect()
        };
        assert_eq!(has_token(&hub), [true; 6]);
        assert_eq!(has_token(&storage), [false; 3]);
    }
}

#[test]
fn the_token_is_found_where_huggingface_hub_keeps_it() {
    let (hub, sandbox) = (Server::start(|_| response("401 No", b"")), Sandbox::new());
    sandbox.write("huggingface/token", "\u{feff}at-home\r\n");
    sandbox.write("caches/huggingface/token", "in-caches");
    sandbox.write("named", "by-name");
    for (settings, expected) in [
        (&[][..], Some("at-home")),
        (&[("HF_HOME", ""), ("XDG_CACHE_HOME", "caches")], Some("in-caches")),
        (&[("HF_TOKEN_PATH", "named")], Some("by-name")),
        (&[("HF_TOKEN", "given")], Some("given")),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ] {
        hub.classify(&sandbox, "").envs(settings.iter().copied()).exits_with(1);
        let head = hub.requests().concat();
        assert_eq!(head.lines().find_map(|line| Some(line.split_once("Bearer ")?.1)), expected);
    }
}

#[test]
fn offline_it_uses_the_cache_and_nothing_else() {
    let (hub, sandbox) = (Server::with_model(|_, _| ()), Sandbox::new());
    let offline = |value| hub.classify(&sandbox, "").env("HF_HUB_OFFLINE", value).output().unwrap();
    assert_says(&String::from_utf8(offline("true").stderr).unwrap(), &["HF_HUB_OFFLINE"]);
    assert_eq!(hub.requests(), [""; 0]);
    assert!(offline("0").status.success() && offline("1").status.success());
}

#[test]
fn weights_enter_the_cache_only_with_the_hub_s_checksum() {
    let weights = Saved::transformers().files().swap_remove(1).1;
    let sha256 = hex::encode(digest(&SHA256, &weights));
    let with_header = |answer: &mut Vec<u8>, header: &str| {
        answer.splice(..15, format!("HTTP/1.1 200 OK\r\n{header}").into_bytes());
    };
    let sandbox = Sandbox::new();

    // A mirror serves the file itself. With a changed bit, it still decodes.
    let tag = format!("ETag: \"{sha256}\"");
    let mirror = Server::with_model(move |name, answer| {
        if name == "model.safetensors" {
            with_header(answer, &tag);
            *answer.last_mut().unwrap() ^= 1;
        }
    });
    mirror.classify(&sandbox, "").fails_saying(&["model.safetensors is damaged", &sha256]);
    assert_eq!(cached_files(&sandbox), ["config.json", "preprocessor_config.json"]);

    // The hub gives the checksum with its redirect. Its storage's tag is another hash.
    let mut is_first = true;
    let storage = Server::with_model(move |_, answer| {
        with_header(answer, &format!("ETag: \"{}\"", "0".repeat(64)));
        *answer.last_mut().unwrap() ^= u8::from(std::mem::take(&mut is_first));
    });
    let location = format!("Location: http://127.0.0.1:{}/model.safetensors", storage.port);
    let redirect = format!("302 Found\r\nX-Linked-Etag: \"{sha256}\"\r\n{location}");
    Server::start(move |_| response(&redirect, b"")).classify(&sandbox, "").succeeds();
    let cached = sandbox.path("cache/hub/microsoft/resnet-50/model.safetensors");
    assert!(fs::read(cached).unwrap() == weights);
}

#[test]
fn a_busy_hub_and_a_cut_transfer_are_tried_again() {
    let mut count = 0;
    let hub = Server::with_model(move |_, answer| {
        count += 1;
        let past = httpdate::fmt_http_date(SystemTime::now() - Duration::from_secs(5));
        match count {
            1 => *answer = response("429 Slow down\r\nRetry-After: 1", b""),
            2 => *answer = response(&format!("503 Busy\r\nRetry-After: {past}"), b""),
            4 => answer.clear(),
            6 => answer.truncate(answer.len() / 2),
            7 => *answer = response("503 Busy", b""),
            _ => {}
        }
    });
    let (_, log) = hub.classify(&Sandbox::new(), "").exits_with(0);
    let waits =
        Vec::from_iter(log.lines().filter_map(|line| Some(line.split_once("again in ")?.1)));
    assert_eq!(waits, ["1.0s", "0.0ns", "250.0ms", "250.0ms", "500.0ms"]);

    let closed = Server::start(|_| response("429 Slow down\r\nRetry-After: 86400", b""));
    closed.classify(&Sandbox::new(), "").fails_saying(&["HTTP 429", "try again in 86400s"]);
    assert_eq!(closed.requests().len(), 1);
}

#[test]
fn shards_and_named_weights_are_downloaded_once() {
    let mut named = Saved::timm();
    named.config["pretrained_cfg"]["hf_hub_filename"] = json!("best.bin");
    let mut named_files = named.files();
    named_files[1].0 = "best.safetensors";
    for (saved, files) in [(named, named_files), (Saved::timm(), Saved::timm().sharded_files())] {
        let (hub, sandbox) = (Server::with_files(files, |_, _| ()), saved.in_sandbox());
        let expected = sandbox.oxidnn("classify --model model").succeeds();
        assert_eq!(hub.classify(&sandbox, "").succeeds(), expected);
        hub.requests();
        for options in ["", "--model cache/hub/microsoft/resnet-50"] {
            assert_eq!(hub.classify(&sandbox, options).succeeds(), expected);
        }
        assert_eq!(hub.requests(), [""; 0]);
    }
}

#[test]
fn each_refusal_says_what_to_do() {
    for (status, advice) in
        [(401, "HF_TOKEN"), (403, "HF_TOKEN"), (404, "has no config.json"), (503, "try again")]
    {
        let hub =
            Server::start(move |_| response(&format!("{status} No\r\nRetry-After: 0"), b"{}"));
        let phrases = ["me/model", &format!("HTTP {status}"), advice];
        hub.classify(&Sandbox::new(), "--model me/model").fails_saying(&phrases);
    }
}

#[test]
fn without_a_connection_it_names_the_folder_option() {
    let (silent, sandbox) = (Server::start(|_| Vec::new()), Sandbox::new());
    silent.classify(&sandbox, "").fails_saying(&["cannot reach", "--model FOLDER"]);
    sandbox.oxidnn("classify").fails_saying(&["check HF_ENDPOINT"]);
}

#[test]
fn a_short_or_garbled_download_is_not_kept() {
    let sandbox = Sandbox::new();
    let short = Server::with_model(|name, answer| {
        if name == "model.safetensors" {
            answer.pop();
        }
    });
    short.classify(&sandbox, "").fails_saying(&["model.safetensors was cut short"]);
    let portal = Server::start(|_| response("200 OK", b"<html>Please sign in</html>"));
    portal.classify(&sandbox, "").fails_saying(&["model.safetensors is bad"]);
    assert_eq!(cached_files(&sandbox), ["config.json", "preprocessor_config.json"]);

    Server::with_model(|_, _| ()).classify(&sandbox, "").succeeds();
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let hub = Server::start(|_| response("200 OK", br#"{"architecture": "vit_base"}"#));
    hub.classify(&Sandbox::new(), "").fails_saying(&["vit_base"]);
    assert_eq!(hub.requests().len(), 1);
}

#[test]
fn a_malformed_id_reaches_neither_the_hub_nor_the_cache() {
    let (hub, sandbox) = (Server::with_model(|_, _| ()), Sandbox::new());
    for id in ["bare", "me/..", "./name", "me/a/b", "me/a?b", "me/a#b", "me/%2e", "me/a\\b", "me/"]
    {
        hub.classify(&sandbox, &format!("--model {id}")).fails_saying(&["not a hub id"]);
    }
    assert!(hub.requests().is_empty() && !sandbox.path("cache").exists());
}
