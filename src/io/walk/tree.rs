//! Listing, walking and removing trees, which others may change meanwhile.

use std::ffi::{CStr, CString};
use std::io::ErrorKind::NotADirectory;

use rustix::io::Errno;

use super::Access;
use super::dir::{if_exists, require_same_mount};
use crate::mounts::Dir;
use crate::mounts::stat::{FileId, Stat};
use crate::names::{Error, ErrorKind, Fault, Location, MAX_ENTRIES, Metadata};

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
    let (listing, steps) = Default::default();
    let mut lister = Lister { at, recursive, listing, steps };
    let mut cursor = Cursor::new(at.readable_dir()?);
    lister.scan(cursor.dir()?, &at.location)?;
    while let Some(step) = lister.steps.pop() {
        let (outcome, place) = match step {
            Step::Up => (cursor.up().map(drop), at.location.clone()),
            Step::Down((name, place)) => {
                let scanned = cursor.down(&name).and_then(|dir| {
                    lister.steps.push(Step::Up);
                    lister.scan(dir, &place)
                });
                (scanned, place)
            }
        };
        if let Err(fault) = if_exists(outcome) {
            // One directory's failure does not end the listing, but a fence does.
            at.check_fence()?;
            lister.add(Err(fault.error_at("list", &place)))?;
        }
    }
    // Errors go last, so that one bad entry does not stop a caller's loop early.
    lister.listing.sort_by_key(Result::is_err);
    Ok(lister.listing)
}

struct Lister<'a> {
    at: &'a Access,
    recursive: bool,
    listing: Listing,
    steps: Vec<Step<(CString, Location)>>,
}

impl Lister<'_> {
    fn scan(&mut self, dir: &Dir, place: &Location) -> Result<(), Fault> {
        dir.for_each_name(&self.at.guard, |raw| {
            let Ok(name) = raw.to_str() else {
                let fault = Fault::from(ErrorKind::NotUtf8);
                let action = format!("list {raw:?} in");
                return self.add(Err(fault.error_at(action, place)));
            };
            if place.reserves(name) {
                return Ok(());
            }
            let Some(stat) = if_exists(dir.stat(raw)).transpose() else {
                return Ok(());
            };
            let entry = stat.map(|Stat { metadata, .. }| {
                if self.recursive && metadata.is_dir() {
                    self.steps
                        .push(Step::Down((raw.into(), place.listed(name))));
                }
                Entry { parent: place.clone(), name: name.into(), metadata }
            });
            self.add(entry.map_err(|f| f.error_at("list", &place.listed(name))))
        })
    }

    fn add(&mut self, entry: Result<Entry, Error>) -> Result<(), Fault> {
        if self.listing.len() == MAX_ENTRIES {
            return Err(ErrorKind::TooManyEntries.into());
        }
        self.listing.push(entry);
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
    // Whatever has gone counts as removed, since another remover may be ahead.
    while let Some(step) = steps.pop() {
        let Step::Down(name) = step else {
            let name = cursor.up()?;
            let removed = cursor.dir().and_then(|d| Ok(d.remove_dir(&name)?));
            if_exists(removed).map_err(cursor.error_at(at, &name))?;
            continue;
        };
        let entered = match cursor.down(&name).map(drop) {
            // It is no longer a directory, or it is the top and a symlink.
            Err(fault) if is_not_a_directory(&fault) => {
                if_exists(cursor.dir()?.unlink(&name)).map(|_| None)
            }
            entered => if_exists(entered),
        };
        if entered.map_err(cursor.error_at(at, &name))?.is_none() {
            continue;
        }
        steps.push(Step::Up);
        let dir = cursor.dir()?;
        dir.for_each_name(&at.guard, |name| {
            let removed = dir.stat(name).and_then(|stat| {
                if require_same_mount(stat)?.metadata.is_dir() {
                    steps.push(Step::Down(name.into()));
                } else {
                    dir.unlink(name)?;
                    at.disk.inodes.forget_failure(stat.id);
                }
                Ok(())
            });
            if_exists(removed).map(drop).map_err(cursor.error_at(at, name))
        })?;
    }
    Ok(())
}

fn is_not_a_directory(fault: &Fault) -> bool {
    fault.kind() == ErrorKind::Symlink || fault.io_kind() == NotADirectory
}

/// A place in a tree. It keeps two descriptors, however deep that is.
struct Cursor {
    top: Dir,
    /// The directories that lead from the top to `current`, which is the last.
    path: Vec<(CString, FileId)>,
    /// This is absent at the top, and if the directory has gone.
    current: Option<Dir>,
}

impl Cursor {
    fn new(top: Dir) -> Self {
        Self { top, path: Vec::new(), current: None }
    }

    fn dir(&self) -> Result<&Dir, Fault> {
        let top = self.path.is_empty().then_some(&self.top);
        top.or(self.current.as_ref()).ok_or(Errno::NOENT.into())
    }

    fn down(&mut self, name: &CStr) -> Result<&Dir, Fault> {
        let dir = self.dir()?.enter_to_read(name)?;
        self.path.push((name.into(), dir.stat.id));
        Ok(self.current.insert(dir))
    }

    /// Gives the name of the directory that was left.
    fn up(&mut self) -> Result<CString, Fault> {
        let (name, _) = self.path.pop().expect("each step up follows one down");
        let left = self.current.take();
        let Some((_, id)) = self.path.last() else { return Ok(name) };
        let above = left.and_then(|dir| dir.enter(c"..").ok());
        self.current = above.filter(|dir| dir.stat.id == *id);
        if self.current.is_none() {
            // The directory was moved, so go by names from the top.
            let (mut path, top) = (self.path.iter(), self.top.enter(c".")?);
            let found = path.try_fold(top, |dir, (name, _)| dir.enter(&**name));
            self.current = match found {
                Err(fault) if is_not_a_directory(&fault) => None,
                found => if_exists(found)?,
            };
        }
        Ok(name)
    }

    /// Names the entry that a removal failed at. The top is the path's parent.
    fn error_at(
        &self,
        at: &Access,
        name: &CStr,
    ) -> impl FnOnce(Fault) -> Fault {
        move |fault| {
            let names = self.path.iter().map(|(name, _)| &**name);
            let below = names.chain([name]).skip(1).map(CStr::to_string_lossy);
            let place = match below.collect::<Vec<_>>().join("/") {
                below if below.is_empty() => at.location.clone(),
                below => at.location.listed(&below),
            };
            Fault::Complete(fault.error_at("remove", &place))
        }
    }
}
