//! What a sequence is made of. Each choice shrinks towards its first form.

use std::io::SeekFrom;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const KIB: usize = 1024;
pub const MAX_LEN: usize = 768 * KIB + 1;
pub const NAMES: [&str; 2] = ["a", "b"];
pub const SLOTS: usize = 3;

pub type Name = &'static str;
/// Where an open file is kept. A step on an empty slot does nothing.
pub type Slot = usize;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Drops the file that was in the slot.
    Open(Slot, Name, Open, Mode),
    File(Slot, FileStep),
    SwitchMode(Slot),
    Close(Slot, Ending),
    Path(Name, PathStep, Run),
    Outsider(Name, Outsider),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Open {
    ReadWrite,
    Append,
    Create,
}

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Async,
    Blocking,
}

/// `times` repeats a call, since buffers grow only during a run of them.
#[derive(Clone, Copy, Debug)]
pub enum FileStep {
    Read { len: usize, times: usize },
    Write { len: usize, times: usize },
    Seek(SeekFrom),
    Flush,
    Metadata,
    SetLen(usize),
    WriteVectored(usize, usize),
    CancelRead(usize),
    CancelWrite(usize),
    CancelFlush,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Drop,
    Close,
    CancelClose,
}

#[derive(Clone, Copy, Debug)]
pub enum PathStep {
    Read,
    Write(usize),
    Truncate,
    Replace(usize),
    Metadata,
    Remove,
    /// These two go to the other name.
    Rename,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Run {
    Async,
    Blocking,
    /// Polled once, and dropped.
    Cancelled,
}

/// What another program does, with std.
#[derive(Clone, Copy, Debug)]
pub enum Outsider {
    Append(usize),
    SetLen(usize),
    Overwrite(usize),
    Rewrite(usize),
    Rename,
}

pub fn other(name: Name) -> Name {
    NAMES[usize::from(name == NAMES[0])]
}

/// Small, or close to the size of a buffer.
fn len() -> impl Strategy<Value = usize> + Clone {
    let edges = select(&[8, 16, 32, 64, 128, 256, 384, 512, 768][..]);
    prop_oneof![
        6 => 1..100_usize,
        3 => 1..5 * KIB,
        2 => (edges, 0..3_usize).prop_map(|(kib, by)| kib * KIB + by - 1),
    ]
}

fn len_and_times() -> impl Strategy<Value = (usize, usize)> {
    let times = prop_oneof![Just(1), 1..40_usize];
    (len(), times)
        .prop_map(|(len, times)| (len, if len < 5 * KIB { times } else { 1 }))
}

fn seek() -> impl Strategy<Value = SeekFrom> {
    let offset =
        (len(), select(&[-1, 1][..])).prop_map(|(len, sign)| len as i64 * sign);
    prop_oneof![
        3 => Just(SeekFrom::Start(0)),
        2 => Just(SeekFrom::Current(0)),
        1 => len().prop_map(|len| SeekFrom::Start(len as u64)),
        1 => offset.clone().prop_map(SeekFrom::Current),
        1 => offset.prop_map(SeekFrom::End),
    ]
}

fn file_step() -> impl Strategy<Value = FileStep> {
    use FileStep::*;
    prop_oneof![
        8 => len_and_times().prop_map(|(len, times)| Read { len, times }),
        6 => len_and_times().prop_map(|(len, times)| Write { len, times }),
        5 => seek().prop_map(Seek),
        1 => Just(Flush),
        1 => Just(Metadata),
        1 => len().prop_map(|len| SetLen(len - 1)),
        1 => (len(), len()).prop_map(|(a, b)| WriteVectored(a, b)),
        2 => len().prop_map(CancelRead),
        1 => len().prop_map(CancelWrite),
        1 => Just(CancelFlush),
    ]
}

fn path_step() -> impl Strategy<Value = (PathStep, Run)> {
    use PathStep::*;
    let step = prop_oneof![
        3 => Just(Read),
        8 => len().prop_map(Write),
        2 => Just(Truncate),
        1 => len().prop_map(Replace),
        2 => Just(Metadata),
        1 => Just(Remove),
        3 => Just(Rename),
        2 => Just(Copy),
    ];
    let run = select(&[Run::Async, Run::Blocking, Run::Cancelled][..]);
    (step, run).prop_map(|pair| match pair {
        // As with tokio, a cancelled copy may see later writes to its source.
        (Copy, Run::Cancelled) => (Copy, Run::Async),
        pair => pair,
    })
}

fn outsider() -> impl Strategy<Value = Outsider> {
    prop_oneof![
        3 => len().prop_map(Outsider::Append),
        2 => len().prop_map(|len| Outsider::SetLen(len - 1)),
        2 => len().prop_map(Outsider::Overwrite),
        2 => len().prop_map(Outsider::Rewrite),
        1 => Just(Outsider::Rename),
    ]
}

fn name() -> impl Strategy<Value = Name> {
    select(&[NAMES[0], NAMES[0], NAMES[0], NAMES[1]][..])
}

fn open() -> impl Strategy<Value = Step> {
    let how = select(&[Open::ReadWrite, Open::Append, Open::Create][..]);
    let mode = select(&[Mode::Async, Mode::Async, Mode::Blocking][..]);
    (0..SLOTS, name(), how, mode)
        .prop_map(|(slot, name, how, mode)| Step::Open(slot, name, how, mode))
}

pub fn sequence() -> impl Strategy<Value = Vec<Step>> {
    use Ending::*;
    let ending = select(&[Drop, Close, CancelClose][..]);
    let step = prop_oneof![
        3 => open(),
        24 => (0..SLOTS, file_step()).prop_map(|(n, step)| Step::File(n, step)),
        1 => (0..SLOTS).prop_map(Step::SwitchMode),
        1 => (0..SLOTS, ending).prop_map(|(n, how)| Step::Close(n, how)),
        6 => (name(), path_step())
            .prop_map(|(name, (step, run))| Step::Path(name, step, run)),
        3 => (name(), outsider())
            .prop_map(|(name, step)| Step::Outsider(name, step)),
    ];
    (vec(open(), 0..8), vec(step, 1..80))
        .prop_map(|(opens, rest)| [opens, rest].concat())
}
