//! Derives the flags between pipes from what each step reads and writes.
//!
//! A buffer that one pipe fills and another reads needs a flag forwards, once it is full, and a flag backwards, before
//! the same slot is filled again. The backward flags are raised once ahead of the loop and collected after it.

use super::ir::{Flag, Pipe, Stmt};
use crate::graph::Expr;

/// The event id of steps that run outside any slot. Ids 6 and 7 are the compiler's.
pub(super) const LONE_EVENT: i64 = 5;

/// Statements on one pipe, and the buffers that they touch.
pub(super) struct Step {
    pub pipe: Pipe,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub stmts: Vec<Stmt>,
}

pub(super) struct Pipeline {
    pub before: Vec<Stmt>,
    pub body: Vec<Stmt>,
    pub after: Vec<Stmt>,
}

/// Steps that write on `from` what others read on `to`.
struct Channel {
    from: Pipe,
    to: Pipe,
    first_write: usize,
    first_read: usize,
    last_read: usize,
}

/// `steps` are in the order of [`Pipe`], so each pair of pipes carries data one way, once in each round.
fn channels(steps: &[Step]) -> Vec<Channel> {
    let mut channels: Vec<Channel> = Vec::new();
    for (write, writer) in steps.iter().enumerate() {
        let consumes = |(_, reader): &(usize, &Step)| {
            reader.pipe != writer.pipe && reader.reads.iter().any(|name| writer.writes.contains(name))
        };
        for (read, reader) in steps.iter().enumerate().skip(write).filter(consumes) {
            match channels.iter_mut().find(|channel| (channel.from, channel.to) == (writer.pipe, reader.pipe)) {
                Some(channel) => {
                    (channel.first_read, channel.last_read) =
                        (channel.first_read.min(read), channel.last_read.max(read));
                }
                None => channels.push(Channel {
                    from: writer.pipe,
                    to: reader.pipe,
                    first_write: write,
                    first_read: read,
                    last_read: read,
                }),
            }
        }
    }
    channels
}

/// The body of a loop whose rounds take turns on `slots` sets of buffers. It uses the event ids from `first_event`.
pub(super) fn pipelined(mut steps: Vec<Step>, slot: &Expr, slots: i64, first_event: i64) -> Pipeline {
    steps.sort_by_key(|step| step.pipe);
    let channels = channels(&steps);
    let forward = |channel: &Channel| Flag { from: channel.from, to: channel.to, id: slot + first_event };
    let backward = |channel: &Channel, slot: &Expr| Flag { from: channel.to, to: channel.from, id: slot + first_event };
    let mut body = Vec::new();
    for (at, step) in steps.into_iter().enumerate() {
        let those = |position: fn(&Channel) -> usize| channels.iter().filter(move |channel| position(channel) == at);
        body.extend(those(|channel| channel.first_write).map(|channel| Stmt::Wait(backward(channel, slot))));
        for channel in channels.iter().filter(|channel| channel.first_read == at) {
            body.extend([Stmt::Set(forward(channel)), Stmt::Wait(forward(channel))]);
        }
        body.extend(step.stmts);
        body.extend(those(|channel| channel.last_read).map(|channel| Stmt::Set(backward(channel, slot))));
    }
    let every = || channels.iter().flat_map(|channel| (0..slots).map(move |slot| backward(channel, &slot.into())));
    Pipeline { before: every().map(Stmt::Set).collect(), body, after: every().map(Stmt::Wait).collect() }
}

/// Steps that run now and then, followed by the flags that let `readers` see what they wrote.
pub(super) fn published(mut steps: Vec<Step>, readers: &[Step]) -> Vec<Stmt> {
    steps.sort_by_key(|step| step.pipe);
    let (mut stmts, mut told) = (Vec::new(), Vec::new());
    let mut tell = |stmts: &mut Vec<Stmt>, reader: &Step, writers: &[Step]| {
        let feeds =
            |writer: &&Step| writer.pipe != reader.pipe && reader.reads.iter().any(|name| writer.writes.contains(name));
        for writer in writers.iter().filter(feeds) {
            let flag = Flag { from: writer.pipe, to: reader.pipe, id: LONE_EVENT.into() };
            if !told.contains(&flag) {
                stmts.extend([Stmt::Set(flag.clone()), Stmt::Wait(flag.clone())]);
                told.push(flag);
            }
        }
    };
    for (at, step) in steps.iter().enumerate() {
        tell(&mut stmts, step, &steps[..at]);
        stmts.extend(step.stmts.iter().cloned());
    }
    readers.iter().for_each(|reader| tell(&mut stmts, reader, &steps));
    stmts
}
