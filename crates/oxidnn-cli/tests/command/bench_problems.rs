//! `bench problems`.

use crate::sandbox::{Outcome, Sandbox, assert_says, with_byte_order_marks};
use serde_json::Value;
use std::fs::File;

const BENCH: &str = "bench problems problems.txt --seconds 0";

#[test]
fn times_every_primitive_in_every_pass_and_layout() {
    let mut problems = vec!["reorder infer nhwc 2x3x4x5 1".to_owned()];
    for layout in ["any", "nchw", "nhwc"] {
        problems.push(format!("conv bwd_w {layout} mb2ic4ih9oc6kh3 1"));
        problems.push(format!("deconv infer {layout} g2mb2ic4ih9oc6kh4sh2ph1 1"));
        problems.push(format!("matmul infer {layout} 2x3x4:2x4x5 1"));
        for typed in ["conv:int8 infer", "deconv:int8 infer", "conv:bf16 bwd_d", "conv:bf16 bwd_w"]
        {
            problems.push(format!("{typed} {layout} mb2ic16ih5oc24kh3 1"));
        }
        problems
            .extend(["int8", "bf16"].map(|own| format!("matmul:{own} infer {layout} 3x5:5x4 1")));
        for primitive in ["add", "mul", "concat"] {
            problems.push(format!("{primitive} infer {layout} 2x3x4:2x1x4 1"));
        }
        for pass in ["infer", "train", "bwd_d"] {
            for primitive in ["conv", "pool_max", "pool_avg", "bnorm"] {
                for sizes in ["g2mb2ic4ih9kh3sh2dh1ph1", "mb2ic4iw9kw3", "mb2ic4id5kd3"] {
                    problems.push(format!("{primitive} {pass} {layout} {sizes} 7"));
                }
            }
            for primitive in ["resample_nearest", "resample_linear"] {
                problems.push(format!("{primitive} {pass} {layout} mb2ic4ih3oh7 1"));
            }
            for primitive in ["softmax", "lnorm", "relu", "gelu"] {
                problems.push(format!("{primitive} {pass} {layout} 2x3x4 1"));
            }
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("problems.txt", format!("# A comment.\n\n{}", problems.join("\r\n")));

    let table = sandbox.oxidnn(BENCH).succeeds();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split('\t').collect()).collect();
    assert_eq!(rows[0].join(" "), "primitive pass layout problem count ms gflops impl");
    assert_eq!(rows.len(), 1 + problems.len());
    for (row, problem) in rows[1..].iter().zip(&problems) {
        assert_eq!((row[..5].join(" "), row.len()), (problem.clone(), 8));
        assert!(row[5..7].iter().all(|figure| figure.parse::<f64>().is_ok_and(f64::is_finite)));
    }
}

#[test]
fn standard_input_is_answered_with_the_probes_that_onednn_gives() {
    let problems = [
        ("conv infer nchw mb2ic4iw9oc6kw3sw2dw1pw1 1", 0.372171),
        ("conv bwd_d nhwc mb2ic4id5oc6kd3 1", 0.094469),
        ("conv bwd_w any g2mb2ic4ih9oc6kh3 1", -0.449341),
        ("deconv infer any g2mb2ic4ih5oc6kh4sh2ph1 1", -0.004379),
        ("pool_max bwd_d nchw mb2ic4ih9kh3sh2ph1 1", -0.331303),
        ("pool_avg infer nhwc mb2ic4ih9kh3sh2ph1 1", -0.263089),
        ("bnorm infer nchw mb2ic4ih9 1", 0.140931),
        ("bnorm bwd_d nhwc mb2ic4ih9 1", 0.113780),
        ("resample_nearest infer nchw mb2ic4ih3oh8 1", 0.618981),
        ("resample_linear bwd_d nhwc mb2ic4ih3oh7 1", -0.710097),
        ("softmax bwd_d nchw 2x3x9 1", 0.119377),
        ("lnorm bwd_d nchw 6x9 1", 0.917791),
        ("relu infer nchw 6x9 1", 0.236017),
        ("gelu bwd_d nchw 6x9 1", -0.034195),
        ("reorder infer nhwc 2x3x4x5 1", 0.023890),
        ("matmul infer any 3x4:4x5 1", -0.477620),
        ("add infer nchw 3x4:1x4 1", 0.153538),
        ("mul infer nhwc 2x3x4x4:2x3x1x1 1", -0.637667),
        ("concat infer nhwc 2x3x4:2x5x4 1", 0.026930),
    ];
    let sandbox = Sandbox::new();
    let lines = problems.map(|(problem, _)| format!("{problem}\n{problem}\n")).concat();
    sandbox.write("problems.txt", lines);
    let input = File::open(sandbox.path("problems.txt")).unwrap();
    let answers = sandbox.oxidnn("bench problems - --json --seconds 0").stdin(input).succeeds();

    assert_eq!(answers.lines().count(), 2 * problems.len());
    for (answer, (problem, probe)) in answers.lines().zip(problems.iter().flat_map(|row| [row; 2]))
    {
        let report: Value = serde_json::from_str(answer).unwrap();
        assert_eq!(report["problem"], *problem);
        assert!((report["probe"].as_f64().unwrap() - probe).abs() < 1e-5, "{answer}");
        assert!(report["plan_us"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_bad_line_is_named_by_its_number() {
    let sandbox = Sandbox::new();
    sandbox.oxidnn(BENCH).fails_saying(&["cannot read problems.txt"]);
    for (line, reason) in [
        ("conv infer any mb1ic1ih1", "five columns"),
        ("lstm infer any mb1ic1ih1 1", "\"lstm\"; expected conv, pool_max"),
        ("conv forward any mb1ic1ih1 1", "\"forward\"; expected infer"),
        ("conv infer chwn mb1ic1ih1 1", "\"chwn\""),
        ("conv infer any mb1ic1ih1 twice", "\"twice\""),
        ("conv infer any mb1ic1ih1iw2 1", "unknown size \"iw\""),
        ("conv infer any mb1ic1ih 1", "bad ih"),
        ("conv infer any mb1ic1 1", "should give mb, ic and ih"),
        ("conv infer any g0mb1ic4ih1 1", "0 groups"),
        ("conv infer any mb1ic1ih2kh3 1", "window of 3"),
        ("conv infer any mb1ic1ih99999999999 1", "99999999999"),
        ("bnorm bwd_w any mb1ic1ih1 1", "bnorm has no bwd_w"),
        ("concat bwd_d any 1x2:1x2 1", "concat has no bwd_d"),
        ("matmul infer any 2x3 1", "matmul takes 2"),
        ("softmax infer any mb1ic1ih1 1", "is not a shape"),
        ("reorder infer any 2x3 1", "not from any"),
    ] {
        sandbox.write("problems.txt", format!("# A comment.\nconv infer any mb1ic1ih1 1\n{line}"));
        sandbox.oxidnn(BENCH).fails_saying(&["problems.txt, line 3", reason]);
    }
}

#[test]
fn the_verbose_log_has_each_call_and_each_refusal() {
    let sandbox = Sandbox::new();
    sandbox.write("problems.txt", "conv infer any mb1ic8ih9oc16kh3 1");
    assert_eq!(sandbox.oxidnn(BENCH).exits_with(0).1, "");

    let (table, log) = sandbox.oxidnn(BENCH).env("OXIDNN_VERBOSE", "1").exits_with(0);
    let implementation = table.trim_end().rsplit('\t').next().unwrap();
    assert_eq!(log.matches(&format!("oxidnn\tran\tconvolution\t{implementation}\t")).count(), 5);
    assert_says(&log, &["oxidnn\tdeclined\tconvolution\tdepthwise\t", " ms\t"]);
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let (sandbox, text) = (Sandbox::new(), "relu infer any 2x3 1 # Café.\ngelu infer any 2x3 1\n");
    let old_mac = text.replace('\n', "\r").into_bytes();
    let latin1 = text.chars().map(|letter| letter as u8).collect();
    for bytes in with_byte_order_marks(text).into_iter().chain([old_mac, latin1]) {
        sandbox.write("problems.txt", bytes);
        let input = File::open(sandbox.path("problems.txt")).unwrap();
        let piped = sandbox.oxidnn("bench problems - --seconds 0").stdin(input).succeeds();
        for table in [sandbox.oxidnn(BENCH).succeeds(), piped] {
            assert_says(&table, &["\nrelu\tinfer", "\ngelu\tinfer"]);
        }
    }
}

#[test]
fn a_file_without_a_problem_fails() {
    let sandbox = Sandbox::new();
    for text in ["", "# Only a comment.\n\n"] {
        sandbox.write("problems.txt", text);
        sandbox.oxidnn(BENCH).fails_saying(&["problems.txt holds no problem"]);
    }
    sandbox.oxidnn("bench problems -").fails_saying(&["standard input holds no problem"]);
}
