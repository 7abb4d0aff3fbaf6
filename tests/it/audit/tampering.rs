//! `mcpbay audit verify`

use super::*;

impl Sandbox {
    async fn complaint(&self) -> String {
        let ran = self.run(&["audit", "verify"]).await;
        assert_eq!(ran.code, Some(1), "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }
}

/// Leaves a segment of seven records.
async fn run_a_gateway(sandbox: &Sandbox) {
    let client = sandbox.stdio(LEGACY).await;
    for _ in 0..3 {
        client.ask("p__count").await;
    }
    client.close().await;
}

#[tokio::test]
async fn the_first_record_at_fault_is_named() {
    let sandbox = sandbox("");
    run_a_gateway(&sandbox).await;
    sandbox.audit(&[]).await;
    let segment = &sandbox.segments()[0];
    let original = fs::read_to_string(segment).unwrap();
    type Edit = fn(&mut Vec<String>);
    let edits: [(Edit, &str); 8] = [
        (|lines| lines[3] = lines[3].replace("p__count", "p__mount"), "record 4 was changed"),
        (|lines| lines[6].insert(1, ' '), "record 7 was changed"),
        (|lines| lines.insert(2, "{}\n".into()), "record 3 was changed"),
        (|lines| drop(lines.remove(2)), "record 3 was removed"),
        (|lines| drop(lines.remove(0)), "record 1 was removed"),
        (|lines| lines.swap(1, 4), "record 2 was moved to line 5"),
        (|lines| lines.insert(4, lines[1].clone()), "record 2 is repeated on line 5"),
        (|lines| lines.truncate(5), "bytes were cut after record 5"),
    ];
    for (edit, complaint) in edits {
        let mut lines = original.split_inclusive('\n').map(String::from).collect();
        edit(&mut lines);
        fs::write(segment, lines.concat()).unwrap();
        let said = sandbox.complaint().await;
        assert_contains(&said, segment.file_name().unwrap().to_str().unwrap());
        assert_contains(&said, complaint);
    }
    fs::remove_file(segment).unwrap();
    assert_contains(sandbox.complaint().await, "the segment is missing");
}

#[tokio::test]
async fn a_torn_last_line_is_not_tampering() {
    let sandbox = sandbox("");
    run_a_gateway(&sandbox).await;
    let segment = &sandbox.segments()[0];
    let whole = fs::read(segment).unwrap();
    fs::write(segment, &whole[..whole.len() - 20]).unwrap();
    run_a_gateway(&sandbox).await;

    let outcomes = column(&sandbox.audited(&[]).await, "outcome");
    assert_eq!(outcomes, ["ok", "ok", "interrupted", "ok", "ok", "ok"]);
    let ran = sandbox.run(&["audit", "verify"]).await;
    assert_eq!(ran.code, Some(0));
    assert_contains(ran.stderr, "the last line is unfinished");
}

#[tokio::test]
async fn an_earlier_run_is_missed_without_any_index_and_cannot_be_replaced_by_a_copy() {
    let sandbox = sandbox("");
    run_a_gateway(&sandbox).await;
    run_a_gateway(&sandbox).await;
    let segments = sandbox.segments();
    fs::remove_file(&segments[0]).unwrap();
    assert_contains(sandbox.complaint().await, "the segment is missing");
    fs::copy(&segments[1], &segments[0]).unwrap();
    assert_contains(sandbox.complaint().await, "record 1 was changed");
}
