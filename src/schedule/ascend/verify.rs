//! Checks an entry's flags: each kind and id is within the documented range, and is waited for as often as it is set.

use super::ir::{Entry, Flag, Stmt, walk};
use super::sync::LONE_EVENT;
use crate::schedule::Failure;

pub(super) fn entry(entry: &Entry) -> Result<(), Failure> {
    let mut balance: Vec<(&Flag, i32)> = Vec::new();
    walk(&entry.body, &mut |stmt| {
        let (flag, change) = match stmt {
            Stmt::Set(flag) => (flag, 1),
            Stmt::Wait(flag) => (flag, -1),
            _ => return,
        };
        match balance.iter_mut().find(|(known, _)| *known == flag) {
            Some((_, count)) => *count += change,
            None => balance.push((flag, change)),
        }
    });
    let broken =
        |(flag, count): &&(&Flag, i32)| *count != 0 || flag.from == flag.to || flag.id.constant_term() > LONE_EVENT;
    balance
        .iter()
        .find(broken)
        .map_or(Ok(()), |(flag, _)| Err(Failure::Internal(format!("the flag {flag:?} is unmatched or out of range"))))
}
