//! Derives the flags between pipes from the memories that each step reads and writes.
//!
//! A buffer that one pipe fills and another reads needs a flag forwards, once it is full, and a flag backwards, before
//! the same slot is filled again. The backward flags are raised once ahead of the loop and collected after it.

use super::{Flag, Isa, MemoryId, Stmt};
use crate::graph::Expr;

/// Statements on one pipe, and the buffers that they touch.
pub(crate) struct PipeStep<T: Isa> {
    pub pipe: T::Pipe,
    pub reads: Vec<MemoryId>,
    pub writes: Vec<MemoryId>,
    pub stmts: Vec<Stmt<T>>,
}

/// The body of a loop, and what goes around the loop.
pub(crate) struct Pipeline<T: Isa> {
    pub before: Vec<Stmt<T>>,
    pub body: Vec<Stmt<T>>,
    pub after: Vec<Stmt<T>>,
}

/// Steps that write on `from` what others read on `to`, by their positions.
struct Channel<T: Isa> {
    from: T::Pipe,
    to: T::Pipe,
    first_write: usize,
    first_read: usize,
    last_read: usize,
}

impl<T: Isa> PipeStep<T> {
    fn feeds(&self, reader: &Self) -> bool {
        self.pipe != reader.pipe && reader.reads.iter().any(|memory| self.writes.contains(memory))
    }
}

/// `steps` are in the order of their pipes, so each pair of pipes carries data one way, once in each round.
fn channels<T: Isa>(steps: &[PipeStep<T>]) -> Vec<Channel<T>> {
    let mut channels: Vec<Channel<T>> = Vec::new();
    for (write, writer) in steps.iter().enumerate() {
        for (read, reader) in steps.iter().enumerate().skip(write).filter(|(_, reader)| writer.feeds(reader)) {
            match channels.iter_mut().find(|channel| channel.from == writer.pipe && channel.to == reader.pipe) {
                Some(channel) => {
                    channel.first_read = channel.first_read.min(read);
                    channel.last_read = channel.last_read.max(read);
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

/// The body of a loop whose rounds take turns on `slots` sets of buffers. It uses the events from `first_event` on.
pub(crate) fn pipelined<T: Isa>(mut steps: Vec<PipeStep<T>>, slot: &Expr, slots: i64, first_event: i64) -> Pipeline<T> {
    steps.sort_by_key(|step| step.pipe);
    let channels = channels(&steps);
    let full = |channel: &Channel<T>| Flag { from: channel.from, to: channel.to, event: slot + first_event };
    let free =
        |channel: &Channel<T>, slot: &Expr| Flag { from: channel.to, to: channel.from, event: slot + first_event };
    let mut body = Vec::new();
    for (at, step) in steps.into_iter().enumerate() {
        for channel in channels.iter().filter(|channel| channel.first_write == at) {
            body.push(Stmt::Wait(free(channel, slot)));
        }
        for channel in channels.iter().filter(|channel| channel.first_read == at) {
            body.extend([Stmt::Set(full(channel)), Stmt::Wait(full(channel))]);
        }
        body.extend(step.stmts);
        for channel in channels.iter().filter(|channel| channel.last_read == at) {
            body.push(Stmt::Set(free(channel, slot)));
        }
    }
    let every = || channels.iter().flat_map(|channel| (0..slots).map(move |slot| free(channel, &slot.into())));
    Pipeline { before: every().map(Stmt::Set).collect(), body, after: every().map(Stmt::Wait).collect() }
}

/// Steps that run now and then, followed by the flags that let `readers` see what they wrote. It uses the last event.
pub(crate) fn published<T: Isa>(mut steps: Vec<PipeStep<T>>, readers: &[PipeStep<T>]) -> Vec<Stmt<T>> {
    steps.sort_by_key(|step| step.pipe);
    let mut told = Vec::new();
    let mut tell = |stmts: &mut Vec<Stmt<T>>, reader: &PipeStep<T>, writers: &[PipeStep<T>]| {
        for writer in writers.iter().filter(|writer| writer.feeds(reader)) {
            let flag = Flag { from: writer.pipe, to: reader.pipe, event: (T::EVENTS - 1).into() };
            if !told.contains(&flag) {
                stmts.extend([Stmt::Set(flag.clone()), Stmt::Wait(flag.clone())]);
                told.push(flag);
            }
        }
    };
    let mut stmts = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        tell(&mut stmts, step, &steps[..at]);
        stmts.extend(step.stmts.iter().cloned());
    }
    readers.iter().for_each(|reader| tell(&mut stmts, reader, &steps));
    stmts
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Toy, listed};
    use super::super::{Names, verify};
    use super::*;
    use crate::graph::DType;

    #[test]
    fn a_chain_of_five_pipes_gets_a_flag_each_way_for_each_link() {
        let mut names = Names::default();
        // Buffers of one name are still told apart.
        let buffers = [(); 4].map(|()| names.memory_called::<Toy>("tile".into(), DType::F32, "chip").id);
        let step = |pipe: usize| PipeStep::<Toy> {
            pipe: pipe as u8,
            reads: pipe.checked_sub(1).map(|before| buffers[before]).into_iter().collect(),
            writes: buffers.get(pipe).copied().into_iter().collect(),
            stmts: vec![Stmt::Note(format!("work {pipe}"))],
        };
        let pipeline = pipelined((0..5).rev().map(step).collect(), &Expr::symbol("slot"), 2, 0);
        let third = [
            "wait 3 -> 2, event slot",
            "set 1 -> 2, event slot",
            "wait 1 -> 2, event slot",
            "# work 2",
            "set 2 -> 1, event slot",
        ];
        assert_eq!(listed(&pipeline.body)[7..12], third);
        assert_eq!(pipeline.before.len(), 4 * 2);
        let whole = [pipeline.before, pipeline.body, pipeline.after].concat();
        assert!(verify(&whole, &|name| name == "slot").is_ok());
    }
}
