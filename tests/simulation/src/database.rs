//! The Redis commands that herdgate's scripts use, on plain data that can be copied and rolled back.

use std::collections::BTreeMap;

use herdgate::store::Reply;

type Word = Vec<u8>;

#[derive(Clone, Default)]
pub struct Data {
    /// With the time in milliseconds at which each expires.
    pub hashes: BTreeMap<Word, (BTreeMap<Word, Word>, Option<u64>)>,
    /// Members by score.
    pub sorted_sets: BTreeMap<Word, Vec<(i64, Word)>>,
}

/// One script's view of the server.
pub struct Call<'a> {
    pub data: &'a mut Data,
    pub now_micros: u64,
    /// A full server refuses a script's first write, unless that is a removal.
    pub refuses_growth: bool,
    pub published: Vec<(Word, Word)>,
}

impl Call<'_> {
    pub fn command(&mut self, words: &[Word]) -> Result<Reply, String> {
        let name = std::str::from_utf8(&words[0]).unwrap();
        match name {
            "HSET" | "HINCRBY" | "ZADD" if self.refuses_growth => return Err("OOM command not allowed".into()),
            "HDEL" | "DEL" | "ZREM" => self.refuses_growth = false,
            _ => {}
        }
        Ok(match (name, &words[1..]) {
            ("TIME", []) => {
                Reply::Array(vec![digits(self.now_micros / 1_000_000), digits(self.now_micros % 1_000_000)])
            }
            ("PUBLISH", [channel, message]) => {
                self.published.push((channel.clone(), message.clone()));
                Reply::Int(0)
            }
            ("DEL", [key]) => Reply::Int(
                (self.data.hashes.remove(key).is_some() | self.data.sorted_sets.remove(key).is_some()).into(),
            ),
            (_, [key, rest @ ..]) if name.starts_with('Z') => {
                sorted_set(self.data.sorted_sets.entry(key.clone()).or_default(), name, rest)
            }
            (_, [key, rest @ ..]) => self.hash(key, name, rest),
            _ => panic!("the simulation has no command {name}"),
        })
    }

    fn hash(&mut self, key: &Word, name: &str, arguments: &[Word]) -> Reply {
        let is_alive = |(_, expiry): &(_, Option<u64>)| expiry.is_none_or(|expiry| self.now_micros / 1000 <= expiry);
        let (mut fields, mut expiry) = self.data.hashes.remove(key).filter(is_alive).unwrap_or_default();
        let mut reply = Reply::Int(1);
        match (name, arguments) {
            ("HMGET", names) => {
                reply = Reply::Array(
                    names.iter().map(|name| fields.get(name).cloned().map_or(Reply::Nil, Reply::BulkString)).collect(),
                );
            }
            ("HSET", pairs) => fields.extend(pairs.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone()))),
            ("HDEL", names) => fields.retain(|name, _| !names.contains(name)),
            ("PEXPIREAT", [time]) => expiry = Some(number(time) as u64),
            ("PERSIST", []) => expiry = None,
            _ => panic!("the simulation has no command {name}"),
        }
        if !fields.is_empty() {
            self.data.hashes.insert(key.clone(), (fields, expiry));
        }
        reply
    }
}

fn sorted_set(members: &mut Vec<(i64, Word)>, name: &str, arguments: &[Word]) -> Reply {
    match (name, arguments) {
        ("ZADD", pairs) => {
            for pair in pairs.chunks(2) {
                members.retain(|(_, member)| *member != pair[1]);
                members.push((number(&pair[0]), pair[1].clone()));
            }
            members.sort();
        }
        ("ZREM", names) => members.retain(|(_, member)| !names.contains(member)),
        ("ZCARD", []) => {}
        ("ZMSCORE", names) => {
            let score =
                |name| members.iter().find(|(_, member)| member == name).map_or(Reply::Nil, |(score, _)| digits(score));
            return Reply::Array(names.iter().map(score).collect());
        }
        ("ZRANGEBYSCORE", [after, .., limit]) => {
            let later = members.iter().filter(|(score, _)| *score > number(&after[1..])).take(number(limit) as usize);
            return Reply::Array(
                later.flat_map(|(score, member)| [Reply::BulkString(member.clone()), digits(score)]).collect(),
            );
        }
        _ => panic!("the simulation has no command {name}"),
    }
    Reply::Int(members.len() as i64)
}

fn digits(number: impl ToString) -> Reply {
    Reply::BulkString(number.to_string().into())
}

fn number(word: &[u8]) -> i64 {
    std::str::from_utf8(word).unwrap().parse().unwrap()
}
