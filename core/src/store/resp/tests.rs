use super::*;

const MIXED: &[u8] = b"*6\r\n:-7\r\n$4\r\na\r\nb\r\n$-1\r\n*2\r\n*0\r\n+OK\r\n*1\r\n$0\r\n\r\n:9223372036854775807\r\n";

fn first_of(bytes: &[u8]) -> Result<Bytes, Unreadable> {
    let mut replies = Replies::default();
    replies.push(bytes);
    replies.pop()
}

#[test]
fn a_reply_is_whole_only_with_its_last_byte() {
    assert!((0..MIXED.len()).all(|end| first_of(&MIXED[..end]) == Err(Unreadable::Unfinished)));
    assert_eq!(first_of(&[MIXED, b"-ERR next"].concat()).unwrap(), MIXED);
    check_replies(&[MIXED, b"-ERR no\r\n", MIXED, b"?"].concat());
}

#[test]
fn an_item_of_another_kind_is_refused_and_passed_over() {
    let mut items = Items::of(MIXED);
    assert_eq!(items.signed(), Ok(-7));
    assert_eq!(items.text(), Ok("a\r\nb"));
    assert_eq!(items.bytes(), None);
    assert_eq!(items.number(), Err(malformed()));
    assert_eq!(items.list().unwrap().text(), Ok(""));
    assert_eq!(items.number(), Ok(i64::MAX as u64));
    assert_eq!(items.number(), Err(malformed()));
}

#[test]
fn a_list_does_not_read_past_its_own_items() {
    assert_eq!(Items::of(b"*0\r\n:1\r\n").number(), Err(malformed()));
}

#[test]
fn what_is_not_resp_is_senseless() {
    let endless_line = [b"-".as_slice(), &[b'x'; LONGEST_LINE + 1]].concat();
    let cases: [&[u8]; 7] = [
        b"HTTP/1.1 400\r\n",
        b":\r\n",
        b":9223372036854775808\r\n",
        b"$-2\r\n",
        b"$1\r\nab\r\n",
        b"%1\r\n",
        &endless_line,
    ];
    for case in cases {
        assert_eq!(first_of(case), Err(Unreadable::Senseless), "{:?}", String::from_utf8_lossy(case));
    }
}

#[test]
fn vast_lengths_and_depths_cost_only_their_bytes() {
    assert_eq!(first_of(b"$9223372036854775807\r\nx"), Err(Unreadable::Unfinished));
    assert_eq!(first_of(&b"*9223372036854775807\r\n".repeat(3)), Err(Unreadable::Unfinished));
    let deep = [b"*1\r\n".repeat(200_000), b":1\r\n".to_vec()].concat();
    assert_eq!(first_of(&deep).unwrap(), deep);
}

#[test]
fn words_are_written_with_their_lengths() {
    let mut output = Vec::new();
    write_list_head(&mut output, 2);
    write_word(&mut output, b"");
    write_word(&mut output, b"line\r\nbreak");
    assert_eq!(output, b"*2\r\n$0\r\n\r\n$11\r\nline\r\nbreak\r\n");
}
