//! Downloading, from a mock hub on the loopback interface.

use crate::resnets::Saved;
use crate::sandbox::{Outcome, Sandbox, assert_says};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

struct Server {
    port: u16,
    requests: Receiver<String>,
}

impl Server {
    /// Answers each request with the bytes that `respond` gives for its path, and hangs up.
    fn start(respond: impl Fn(&str) -> Vec<u8> + Send + 'static) -> Server {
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
    fn with_model(edit: impl Fn(&str, &mut Vec<u8>) + Send + 'static) -> Server {
        let files = Saved::transformers().files();
        Server::start(move |path| {
            let wanted = path.rsplit('/').next().unwrap();
            let (name, contents) = files.iter().find(|(name, _)| *name == wanted).unwrap();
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
fn the_token_follows_a_redirect_within_the_hub_but_not_to_another_host() {
    let storage = Server::with_model(|_, _| ());
    let storage_port = storage.port;
    let hub = Server::start(move |path| {
        let location = match path.strip_prefix("/moved") {
            None => format!("/moved{path}"),
            Some(path) => format!("http://localhost:{storage_port}{path}"),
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

#[test]
fn each_refusal_says_what_to_do() {
    for (status, advice) in
        [(401, "HF_TOKEN"), (403, "HF_TOKEN"), (404, "has no config.json"), (503, "try again")]
    {
        let hub = Server::start(move |_| response(&format!("{status} No"), b"{}"));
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
