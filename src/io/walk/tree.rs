//! Listing, walking and removing trees, which others may change meanwhile.

use std::ffi::{CStr, CString};

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::Access;
use super::dir::{Dir, if_exists, require_same_mount};
use crate::mounts::stat::FileId;
use crate::names::{Error, ErrorKind, Fault, Location, MAX_ENTRIES, Metadata};

/// Ancestors beyond this many are closed, and found again on the way up.
const MAX_OPEN_ANCESTORS: usize = 8;

pub(crate) struct Entry {
    pub(crate) parent: Location,
    pub(crate) name: Box<str>,
    pub(crate) metadata: Metadata,
}

pub(crate) type Listing = Vec<Result<Entry, Error>>;

enum Step<T> {
    Down(T),
    Up,
}

pub(crate) fn list(at: &Access, recursive: bool) -> Result<Listing, Fault> {
    let (listing, errors, steps) = Default::default();
    let mut lister = Lister { at, recursive, listing, errors, steps };
    let mut cursor = Cursor::new(at.readable_dir()?);
    lister.scan(cursor.dir()?, &at.location)?;
    while let Some(step) = lister.steps.pop() {
        let (place, outcome) = match step {
            Step::Up => (at.location.clone(), cursor.up().map(drop)),
            Step::Down((name, place)) => {
                let scanned = cursor.down(&name).and_then(|dir| {
                    lister.steps.push(Step::Up);
                    lister.scan(dir, &place)
                });
                (place, scanned)
            }
        };
        if let Err(fault) = if_exists(outcome) {
            lister.add(Err(fault.error_at("list", &place)))?;
        }
    }
    lister.listing.append(&mut lister.errors);
    Ok(lister.listing)
}

struct Lister<'a> {
    at: &'a Access,
    recursive: bool,
    listing: Listing,
    /// These go last, so that one bad entry does not stop a caller's loop early.
    errors: Listing,
    steps: Vec<Step<(CString, Location)>>,
}

impl Lister<'_> {
    fn scan(&mut self, dir: &Dir, place: &Location) -> Result<(), Fault> {
        dir.for_each_name(&self.at.guard, |raw| {
            let name = match raw.to_str() {
                Ok(name) if place.reserves(name) => return Ok(()),
                Ok(name) => name,
                Err(_) => {
                    let fault = Fault::from(ErrorKind::NotUtf8);
                    let action = format!("list {raw:?} in");
                    return self.add(Err(fault.error_at(action, place)));
                }
            };
            let metadata = match if_exists(dir.stat(raw)) {
                Ok(Some(stat)) => stat.metadata,
                Ok(None) => return Ok(()),
                Err(fault) => {
                    return self
                        .add(Err(fault.error_at("list", &place.listed(name))));
                }
            };
            if self.recursive && metadata.is_dir() {
                self.steps.push(Step::Down((raw.into(), place.listed(name))));
            }
            let (parent, name) = (place.clone(), name.into());
            self.add(Ok(Entry { parent, name, metadata }))
        })
    }

    /// One entry's failure does not end the listing, unless it was told to stop.
    fn add(&mut self, entry: Result<Entry, Error>) -> Result<(), Fault> {
        if self.listing.len() + self.errors.len() == MAX_ENTRIES {
            return Err(ErrorKind::TooManyEntries.into());
        } else if entry.is_ok() {
            self.listing.push(entry);
        } else {
            self.at.proceed()?;
            self.errors.push(entry);
        }
        Ok(())
    }
}

pub(crate) fn remove_dir_all(at: &Access) -> Result<(), Fault> {
    let (parent, name) = at.parent_of_entry()?;
    let top = require_same_mount(parent.stat(name)?)?.metadata;
    if !top.is_dir() && !top.is_symlink() {
        return Err(Errno::NOTDIR.into());
    }
    let name = CString::new(name).expect("a location has no NUL");
    let (mut cursor, mut steps) = (Cursor::new(parent), vec![Step::Down(name)]);
    while let Some(step) = steps.pop() {
        let name = match step {
            Step::Down(name) => name,
            Step::Up => {
                let name = cursor.up()?;
                let removed =
                    cursor.dir().and_then(|dir| Ok(dir.remove_dir(&name)?));
                if_exists(removed).map_err(cursor.blame(at, &name))?;
                continue;
            }
        };
        let entered = match cursor.down(&name) {
            // It is no longer a directory, or never was.
            Err(fault) if is_not_a_directory(&fault) => {
                unlink(cursor.dir()?, &name).map(|()| false)
            }
            entered => if_exists(entered).map(|dir| dir.is_some()),
        };
        if entered.map_err(cursor.blame(at, &name))? {
            steps.push(Step::Up);
            let dir = cursor.dir()?;
            dir.for_each_name(&at.guard, |name| {
                let removed = dir.stat(name).and_then(|stat| {
                    match require_same_mount(stat)?.metadata.is_dir() {
                        true => steps.push(Step::Down(name.into())),
                        false => unlink(dir, name)?,
                    }
                    Ok(())
                });
                if_exists(removed).map(drop).map_err(cursor.blame(at, name))
            })?;
        }
    }
    Ok(())
}

fn unlink(dir: &Dir, name: &CStr) -> Result<(), Fault> {
    if_exists(fs::unlinkat(&dir.fd, name, AtFlags::empty())).map(drop)
}

fn is_not_a_directory(fault: &Fault) -> bool {
    fault.kind() == ErrorKind::Symlink
        || fault.io_kind() == std::io::ErrorKind::NotADirectory
}

/// A place in a tree of any depth, with a bounded number of descriptors.
struct Cursor(Vec<Level>);

struct Level {
    name: CString,
    id: FileId,
    /// Absent in a far ancestor, and in a directory that has gone.
    dir: Option<Dir>,
}

impl Cursor {
    fn new(top: Dir) -> Self {
        let (name, id) = (CString::default(), top.stat.id);
        Self(vec![Level { name, id, dir: Some(top) }])
    }

    fn dir(&self) -> Result<&Dir, Fault> {
        let dir = self.0.last().and_then(|level| level.dir.as_ref());
        dir.ok_or(Errno::NOENT.into())
    }

    fn down(&mut self, name: &CStr) -> Result<&Dir, Fault> {
        let dir = self.dir()?.enter_to_read(name)?;
        self.0.push(Level {
            name: name.into(),
            id: dir.stat.id,
            dir: Some(dir),
        });
        if let Some(far) = self.0[1..].iter_mut().nth_back(MAX_OPEN_ANCESTORS) {
            far.dir = None;
        }
        self.dir()
    }

    /// Gives the name of the directory that was left.
    fn up(&mut self) -> Result<CString, Fault> {
        let left = self.0.pop().expect("each step up follows one down");
        if let [top, between @ .., parent] = &mut self.0[..]
            && parent.dir.is_none()
        {
            let above = left.dir.and_then(|dir| dir.enter(c"..").ok());
            parent.dir = above.filter(|dir| dir.stat.id == parent.id);
            if parent.dir.is_none() {
                // The subtree was moved, so go by names from the top.
                let top = top.dir.as_ref().expect("the top stays open");
                let found = (between.iter().chain([&*parent]))
                    .try_fold(top.enter(c".")?, |dir, l| dir.enter(&*l.name));
                parent.dir = if_exists(found)?;
            }
        }
        Ok(left.name)
    }

    /// Names the entry that a removal failed at. The top is the path's parent.
    fn blame(&self, at: &Access, name: &CStr) -> impl FnOnce(Fault) -> Fault {
        move |fault| {
            let names = self.0[1..].iter().map(|level| &*level.name);
            let below = names.chain([name]).skip(1).map(CStr::to_string_lossy);
            let place = match below.collect::<Vec<_>>().join("/") {
                below if below.is_empty() => at.location.clone(),
                below => at.location.listed(&below),
            };
            Fault::Complete(fault.error_at("remove", &place))
        }
    }
}
