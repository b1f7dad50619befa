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
            ("SCAN", _) => {
                let names = self.data.hashes.keys().cloned().map(Reply::BulkString).collect();
                Reply::Array(vec![digits(0), Reply::Array(names)])
            }
            ("PEXPIREAT", [key, _]) if self.data.sorted_sets.contains_key(key) => Reply::Int(1),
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
        ("ZRANGE", [first, last, options @ ..]) => {
            let rank = |word| if number(word) < 0 { number(word) + members.len() as i64 } else { number(word) };
            let ranked = members.iter().zip(0..).filter(|(_, at)| (rank(first)..=rank(last)).contains(at));
            return listed(ranked.map(|(member, _)| member), options);
        }
        ("ZRANGEBYSCORE", [lowest, highest, options @ ..]) => {
            let scores = bound(lowest, 1)..=bound(highest, -1);
            return listed(members.iter().filter(|(score, _)| scores.contains(score)), options);
        }
        _ => panic!("the simulation has no command {name}"),
    }
    Reply::Int(members.len() as i64)
}

/// A bound after `(` is exclusive, and so moves `inwards`.
fn bound(word: &[u8], inwards: i64) -> i64 {
    match word {
        b"+inf" => i64::MAX,
        [b'(', score @ ..] => number(score) + inwards,
        score => number(score),
    }
}

fn listed<'a>(members: impl Iterator<Item = &'a (i64, Word)>, options: &[Word]) -> Reply {
    let has = |option: &[u8]| options.iter().any(|given| given == option);
    let limit = options.last().filter(|_| has(b"LIMIT")).map_or(usize::MAX, |limit| number(limit) as usize);
    let fields = |(score, member): &(i64, Word)| [Reply::BulkString(member.clone()), digits(score)];
    let fields =
        members.take(limit).flat_map(|member| fields(member).into_iter().take(1 + usize::from(has(b"WITHSCORES"))));
    Reply::Array(fields.collect())
}

fn digits(number: impl ToString) -> Reply {
    Reply::BulkString(number.to_string().into())
}

fn number(word: &[u8]) -> i64 {
    std::str::from_utf8(word).unwrap().parse().unwrap()
}
