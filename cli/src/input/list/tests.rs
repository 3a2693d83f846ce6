use clap::Parser;

use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    shape: Shape,
}

/// `command` is the file's name, then any options.
fn read(command: &str, text: &str) -> Result<Vec<(String, String)>, String> {
    let (dir, words) = (tempfile::tempdir().unwrap(), Vec::from_iter(command.split(' ')));
    std::fs::write(dir.path().join(words[0]), text).unwrap();
    let list = Command::parse_from(&words).shape.read(&dir.path().join(words[0]));
    list.map(|list| Vec::from_iter(list.rows)).map_err(|error| format!("{error:#}"))
}

fn keys(command: &str, text: &str) -> Result<Vec<String>, String> {
    Ok(read(command, text)?.into_iter().map(|(key, _)| key).collect())
}

#[test]
fn a_table_reads_alike_however_it_is_saved() {
    let clean = Ok(vec![("a,1".into(), "x".into()), ("b".into(), String::new())]);
    for (command, text) in [
        ("t.csv", "url,why\n\"a,1\",x\nb,\n"),
        ("t.CSV", "\u{feff}Blocked sites;;\r\n;;\r\n URL ;Why;\r\na,1 ; x;\r\n\r\nb;\r\n"),
        ("t.tsv", "sep=\t\rwhy\turl\rx\ta,1\r\tb"),
        ("t.csv", "####\n# A feed, \"quoted #\n#\nurl,why\n\"a,1\",x\n#note\nb,\n# END 2 entries"),
        ("t.csv", "# Updated today\n#\n# \"why\",\"url\"\n\"x\", \"a,1\" \n\"\", \"b\"\n"),
        ("t.csv", "#url,why\n\"a,1\",x\nb,\n"),
        ("t.csv --no-header --key 2", "#Made today, by a feed\nx,\"a,1\"\n,b\n"),
        ("t.jsonl", "{\"url\":\"a,1\",\"value\":\"x\"}\n\"b\"\n{\"type\":\"metadata\"}"),
        ("t.csv --no-header --key 2", "x,\"a,1\"\r\n,b\r\n\u{1a}"),
        ("t.txt --no-header --key 2", "# Ranks\nx,\"a,1\"\n,b\n"),
        ("t.jsonl", "{\"URL\":\"a,1\",\"value\":\"x\"}\r\n\r\n\"b\""),
        ("t.json", "{\"url\":\"a,1\",\"value\":\"x\"}\n{\"url\":\"b\"}"),
        ("t", "[\n  {\"url\": \"a,1\", \"value\": \"x\"},\n  \"b\"\n]"),
    ] {
        assert_eq!(read(command, text), clean, "{text:?}");
    }
}

#[test]
fn a_block_list_gives_its_domains_in_any_usual_form() {
    let two_lists =
        "{\n \"blacklist\": [\"a.example\", \"b.example\"],\n \"whitelist\": [\"c.example\"]\n}";
    for (command, text) in [
        ("t.txt", "# Updated\na.example\n  #c.example\nb.example # since May\n"),
        ("t.txt", "//Updated today\na.example #ads\nb.example // old"),
        ("t.txt", "; By someone\na.example ; SBL1\nb.example ; SBL2\n// The end"),
        (
            "hosts",
            "127.0.0.1 localhost\n::1 ip6-loopback\nfe80::1%lo0 localhost\n0.0.0.0 0.0.0.0\n0.0.0.0 A.example b.example#ads c",
        ),
        (
            "hosts.txt",
            "127.0.0.1\ta.example\r\n127.0.0.1\tb.example #[ads]\r\n127.0.0.1\ta.example",
        ),
        (
            "t.txt",
            "[Adblock Plus 2.0]\n! Title: x\n!Expires: 1 day\n||a.example^\n||b.example^$all",
        ),
        ("t.txt", "[\"a.example\", \"b.example\"]"),
        ("t.json", "{\"version\": 2, \"domains\": [\"a.example\", \"b.example\"]}"),
        ("t.json --array blacklist", two_lists),
        ("t.json --key blacklist", two_lists),
    ] {
        assert_eq!(
            keys(command, text),
            Ok(vec!["a.example".into(), "b.example".into()]),
            "{text:?}"
        );
    }
}

#[test]
fn keys_that_only_look_like_something_else_are_kept() {
    for (command, text) in [
        ("t.txt", "//cdn.example/x\n[::1]\nhttp://a.example/#top\n{7}"),
        ("t.txt", "http://a.example/1,2\nhttp://b.example/1,2\nhttp://c.example/1,2"),
        ("t.txt", "!exception.example\n*.example\n10.0.0.1\nAcme Trading #2"),
        ("t.txt", "Acme #1 Trading\nJ.P. Morgan\nStore #44"),
        ("t.txt --format lines", "# Updated\n0.0.0.0 a.example\n||a.example^"),
    ] {
        assert_eq!(keys(command, text), Ok(text.lines().map(Into::into).collect()));
    }
    assert_eq!(keys("hosts", "0.0.0.0 ip6-ads.example"), Ok(vec!["ip6-ads.example".into()]));
    assert_eq!(keys("t.csv", "key,name\n#f00,red\n"), Ok(vec!["#f00".into()]));
}

#[test]
fn what_is_ambiguous_is_refused_with_its_cause() {
    for (command, text, cause) in [
        ("t.csv", "a,1\nb,2\n", "--no-header"),
        ("t.csv", "a.example,domain\nb.example,ip\n", "--no-header"),
        ("t.csv --key 1", "Acme,fraud\nBeta,spam\n", "--no-header"),
        ("t.csv", "name,why\n# 1 Auto Sales,fraud\n", "line 2 may be a comment or a row"),
        ("t.csv", "url,why\n#old.example,spam\n", "line 2 may be a comment or a row"),
        ("t.txt", "Some Bank # added in May", "may be a comment"),
        ("t.txt", "#f00\n#0f0", "every line starts with #"),
        ("t.txt", "domain\na.example", "line 1 looks like a header"),
        ("t.txt", "1 a.example", "more on it than"),
        ("t.txt", "a.example, b.example", "more on it than"),
        ("t.txt", "deny 192.0.2.1;", "more on it than"),
        ("t.txt", "! Title: x\na.example##.ad", "line 2: it has more on it than"),
        ("t.txt", "# A feed\n[\"a.example\"]", "looks like JSON"),
        ("t.json", r#"{"errors": [], "data": {"domains": ["a"]}}"#, "--array"),
        ("t.json", r#"{"name": "A list", "domains": {"a": 1}}"#, "object of objects"),
        ("t.csv --key 2", "1,a.example\n2,b.example\n", "--no-header"),
        ("t.csv --no-header --key 3", "1,a.example\n", "no column 3"),
        ("t.csv --no-header --key 0", "1,a.example\n", "from 1"),
        ("t.csv", "# id,url\n1,a.example\n", "either id or url"),
        ("t.csv", "url,why\na,1\n\na,2\n", "line 4 gives an earlier line's key another value"),
        ("t.csv", "url,why\na,1,2\n", "line 2 has 3 cells"),
        ("t.csv", "url,why\na,\"1\nb,2\n", "line 2 opens a quote"),
        ("t.csv", "url,why\na,\"1\nb,2\nc,\"3\"\n", "line 2 opens a quote"),
        ("t.csv", "url,why\na,\"cut", "line 2 opens a quote"),
        ("t.jsonl", "{\"url\":\"a\"}\n{\"id\":7}", "line 2: it lacks the field url"),
        ("t.csv", "url,why\na,1\nTotal\n", "line 3 has 1 cells"),
        ("t.csv", "url,why\n,1\n", "line 2: a key cannot be empty"),
        ("t.jsonl", "{\"a\":1}", "line 1: it has no field for the key"),
        ("t.txt", "url;why\na;1\n", "pass --format"),
        ("t.txt", "1,first.example", "pass --format"),
        ("t.txt", "# Counts\n192.0.2.1\t10", "line 2: it has more after an address"),
        ("hosts", "192.0.2.1 intranet.example", "blocks nothing"),
        ("t.txt", "||a.example^\n@@||b.example^", "line 2: it is an Adblock rule"),
        ("t.txt", "[Adblock Plus 2.0]\na.example##.banner", "line 2: it is an Adblock rule"),
        ("t.txt", "address=/a.example/#", "DNS server"),
        ("t.txt", "<!DOCTYPE html>\n<title>Not found</title>", "web page"),
        ("t.txt", "{\n\"allow\": [\"a\"],\n\"deny\": [\"b\"]\n}", "--array: allow, deny"),
        ("t.json", "{\"error\": \"slow down\"}", "no field for the key"),
        ("t.json", "[\n\"a.example\",\n\"b.exam", "not valid JSON"),
        ("t.json", "[\"a\",\n[\"b\"]]", "line 2: it is not a JSON object or string"),
        ("t.txt", "a\0\n\0b\0", "zero byte"),
        ("t.csv", "PK\u{3}\u{4}\0", "compressed"),
        ("t.csv", &",".repeat(MAX_LINE_BYTES + 1), "line 1 is longer than"),
        (
            "t.csv",
            &format!("url\n{}", ",,,\"\n\",".repeat(MAX_LINE_BYTES / 6)),
            "line 2 starts a row of over",
        ),
    ] {
        let error = read(command, text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
