//! `bench problems`.

use crate::sandbox::{Outcome, Sandbox, assert_says};

const BENCH: &str = "bench problems problems.txt --seconds 0";

#[test]
fn times_every_primitive_in_every_pass_and_layout() {
    let mut problems = Vec::new();
    for layout in ["any", "nchw", "nhwc"] {
        problems.push(format!("conv bwd_w {layout} mb2ic4ih9oc6kh3 1"));
        for primitive in ["conv", "pool_max", "pool_avg", "bnorm"] {
            for pass in ["infer", "train", "bwd_d"] {
                problems.push(format!("{primitive} {pass} {layout} g2mb2ic4ih9kh3sh2dh1ph1 7"));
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
        ("bnorm bwd_w any mb1ic1ih1 1", "only conv"),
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
