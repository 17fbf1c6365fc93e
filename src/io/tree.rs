//! Listing, walking and removing trees.

use std::ffi::{CStr, CString};

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::dir::{Dir, if_exists};
use super::{Access, Metadata};
use crate::names::{Error, ErrorKind, Fault, Location};

/// Ancestors beyond this many are closed, and found again through `..`.
const MAX_OPEN_ANCESTORS: usize = 8;

pub(crate) struct Entry {
    pub(crate) parent: Location,
    pub(crate) name: Box<str>,
    pub(crate) metadata: Metadata,
}

pub(crate) type Listing = Vec<Result<Entry, Error>>;

pub(crate) fn list(access: &Access, recursive: bool) -> Result<Listing, Fault> {
    let mut lister = Lister { access, recursive, listing: Vec::new() };
    traverse(&mut lister, access.dir()?, &access.location)?;
    Ok(lister.listing)
}

pub(crate) fn remove_dir_all(access: &Access) -> Result<(), Fault> {
    let (parent, name) = access.parent_of_entry()?;
    traverse(&mut Remover(access), parent.enter(name)?, &())?;
    Ok(fs::unlinkat(&parent.fd, name, AtFlags::REMOVEDIR)?)
}

type Subdirs<Place> = Vec<(CString, Place)>;

trait Visitor {
    /// What the visitor needs to know of a directory that it will scan.
    type Place;

    /// Deals with a directory's entries, and gives the ones to go into.
    fn scan(
        &mut self,
        dir: &Dir,
        place: &Self::Place,
    ) -> Result<Subdirs<Self::Place>, Fault>;

    /// A subdirectory could not be scanned. An error ends the traversal.
    fn skip(&mut self, place: &Self::Place, fault: Fault) -> Result<(), Fault>;

    /// Everything in `parent`'s subdirectory `name` has been visited.
    fn leave(&mut self, parent: &Dir, name: &CStr) -> Result<(), Fault>;
}

struct Ancestor<Place> {
    dir: Option<Dir>,
    id: super::stat::FileId,
    child: CString,
    remaining: Subdirs<Place>,
}

/// Depth first, with a bounded stack and number of descriptors, and a constant
/// number of system calls for each directory.
fn traverse<V: Visitor>(
    visitor: &mut V,
    mut dir: Dir,
    place: &V::Place,
) -> Result<(), Fault> {
    let mut remaining = visitor.scan(&dir, place)?;
    let mut ancestors = Vec::<Ancestor<V::Place>>::new();
    loop {
        if let Some((name, place)) = remaining.pop() {
            let scanned = dir
                .enter(name.as_c_str())
                .and_then(|child| Ok((visitor.scan(&child, &place)?, child)));
            match if_exists(scanned) {
                Ok(Some((subdirs, child))) => {
                    ancestors.push(Ancestor {
                        id: dir.stat.id,
                        dir: Some(std::mem::replace(&mut dir, child)),
                        child: name,
                        remaining: std::mem::replace(&mut remaining, subdirs),
                    });
                    if let Some(far) =
                        ancestors.iter_mut().nth_back(MAX_OPEN_ANCESTORS)
                    {
                        far.dir = None;
                    }
                }
                Ok(None) => {}
                Err(fault) => visitor.skip(&place, fault)?,
            }
        } else if let Some(parent) = ancestors.pop() {
            dir = parent.dir.map_or_else(|| dir.enter(c".."), Ok)?;
            if dir.stat.id != parent.id {
                // The subtree was moved, and `..` led somewhere else.
                return Err(Errno::STALE.into());
            }
            visitor.leave(&dir, &parent.child)?;
            remaining = parent.remaining;
        } else {
            return Ok(());
        }
    }
}

struct Lister<'a> {
    access: &'a Access,
    recursive: bool,
    listing: Listing,
}

impl Visitor for Lister<'_> {
    type Place = Location;

    fn scan(
        &mut self,
        dir: &Dir,
        place: &Location,
    ) -> Result<Subdirs<Location>, Fault> {
        let mut subdirs = Vec::new();
        dir.for_each_name(self.access, |raw| {
            let Ok(name) = raw.to_str() else {
                let action = format!("list {raw:?} in");
                let fault = Fault::from(ErrorKind::NotUtf8);
                self.listing.push(Err(fault.during(action, Some(place))));
                return Ok(());
            };
            match if_exists(self.access.settled(|| dir.stat(raw))) {
                Ok(Some(stat)) => {
                    let metadata = stat.metadata;
                    if self.recursive && metadata.is_dir() {
                        subdirs.push((raw.to_owned(), place.listed(name)));
                    }
                    let (parent, name) = (place.clone(), name.into());
                    self.listing.push(Ok(Entry { parent, name, metadata }));
                }
                Ok(None) => {}
                Err(fault) => self.skip(&place.listed(name), fault)?,
            }
            Ok(())
        })?;
        Ok(subdirs)
    }

    fn skip(&mut self, place: &Location, fault: Fault) -> Result<(), Fault> {
        self.access.ticket.check()?;
        self.listing.push(Err(fault.at("list", place)));
        Ok(())
    }

    fn leave(&mut self, _: &Dir, _: &CStr) -> Result<(), Fault> {
        Ok(())
    }
}

struct Remover<'a>(&'a Access);

impl Visitor for Remover<'_> {
    type Place = ();

    fn scan(&mut self, dir: &Dir, (): &()) -> Result<Subdirs<()>, Fault> {
        let mut subdirs = Vec::new();
        dir.for_each_name(self.0, |name| {
            let Some(stat) = if_exists(dir.stat(name))? else {
                return Ok(());
            };
            if stat.require_same_mount()?.metadata.is_dir() {
                subdirs.push((name.to_owned(), ()));
            } else {
                if_exists(fs::unlinkat(&dir.fd, name, AtFlags::empty()))?;
            }
            Ok(())
        })?;
        Ok(subdirs)
    }

    fn skip(&mut self, (): &(), fault: Fault) -> Result<(), Fault> {
        Err(fault)
    }

    fn leave(&mut self, parent: &Dir, name: &CStr) -> Result<(), Fault> {
        if_exists(fs::unlinkat(&parent.fd, name, AtFlags::REMOVEDIR)).map(drop)
    }
}
