//! A root on a file system. Each step down is taken from an open folder and follows no link, so that nothing can
//! lead us out, not even a link that is put in our way meanwhile.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, fchown};

use bytes::Bytes;
use jiff::Timestamp;
use rowsweep_core::{Error, Result, stays_inside};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, mkdirat, openat, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::root::{CHUNK_BYTES, FileInfo, Listing, Root};

const AS_FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Anything deeper is left alone.
const MOST_DEPTH: usize = 100;

pub(super) struct Folder {
    location: String,
    root: OwnedFd,
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn modified(stat: &Stat) -> Timestamp {
    Timestamp::new(stat.st_mtime, stat.st_mtime_nsec as i32).unwrap_or_default()
}

/// `None` if there is no such thing.
fn found<T>(outcome: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn names_in(folder: &OwnedFd) -> io::Result<Vec<Vec<u8>>> {
    let mut names = Dir::read_from(folder)?
        .map(|entry| Ok(entry?.file_name().to_bytes().to_vec()))
        .collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != b"." && name != b"..");
    names.sort();
    Ok(names)
}

impl Folder {
    pub fn open(location: &str) -> Result<Self> {
        let root =
            rustix::fs::open(location, AS_FOLDER.difference(OFlags::NOFOLLOW), Mode::empty()).map_err(|error| {
                Error::refused(format!("could not open the content root {location}: {error}"))
                    .remedy("Check the path, and that its volume is mounted.")
            })?;
        Ok(Self { location: location.to_owned(), root })
    }

    fn failed(&self, verb: &str, path: &str) -> impl Fn(io::Error) -> Error {
        move |error| Error::store(format!("could not {verb} {}/{path}: {error}", self.location))
    }

    /// Opens a folder, after `before_step` has had its turn at each name on the way.
    fn descend(
        &self,
        path: &str,
        before_step: impl Fn(&OwnedFd, &str) -> io::Result<()>,
    ) -> io::Result<Option<OwnedFd>> {
        if !path.is_empty() && !stays_inside(path) {
            return Err(io::Error::other("that is outside the root"));
        }
        let mut folder = self.root.try_clone()?;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            before_step(&folder, name)?;
            let Some(next) = found(openat(&folder, name, AS_FOLDER, Mode::empty()))? else { return Ok(None) };
            folder = next;
        }
        Ok(Some(folder))
    }

    /// Does something to a path's last name, in its folder. `None` if either is not there.
    fn at<T>(&self, path: &str, work: impl FnOnce(&OwnedFd, &str) -> rustix::io::Result<T>) -> io::Result<Option<T>> {
        let (parent, name) = split(path);
        let folder = self.descend(parent, |_, _| Ok(()))?.filter(|_| stays_inside(name));
        folder.map_or(Ok(None), |folder| found(work(&folder, name)))
    }

    fn listed(&self, path: &str) -> io::Result<Listing> {
        let mut listing = Listing::default();
        if let Some(folder) = self.descend(split(path).0, |_, _| Ok(()))? {
            add(&folder, path, MOST_DEPTH, &mut listing)?;
        }
        if listing.is_empty() {
            for above in rowsweep_core::ancestry(path).skip(1) {
                let stat = self.at(above, |folder, name| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))?;
                let is_link = stat.is_some_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Symlink);
                listing.untouchable.extend(is_link.then(|| path.to_owned()));
            }
        }
        Ok(listing)
    }

    /// Opens a file of this name beside where `file` is to be, in folders that its owner may use.
    fn draft(&self, file: &FileInfo, name: &str) -> io::Result<(OwnedFd, File)> {
        let (user, group) = file.access.map(|(_, user, group)| (user, group)).unzip();
        let create = |folder: &OwnedFd, name: &str| match mkdirat(folder, name, Mode::from_raw_mode(0o777)) {
            Err(Errno::EXIST) => Ok(()),
            // Only root may give files away.
            made => Ok(_ = fchown(made.and_then(|()| openat(folder, name, AS_FOLDER, Mode::empty()))?, user, group)),
        };
        let folder = self.descend(split(&file.path).0, create)?.filter(|_| stays_inside(&file.path));
        let folder = folder.ok_or_else(|| io::Error::other("a link or a file is in the way"))?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let _ = unlinkat(&folder, name, AtFlags::empty());
        let draft = File::from(openat(&folder, name, flags, Mode::from_raw_mode(0o666))?);
        let _ = fchown(&draft, user, group);
        file.access.iter().try_for_each(|(mode, ..)| draft.set_permissions(Permissions::from_mode(mode & 0o777)))?;
        Ok((folder, draft))
    }
}

/// Adds what `path`, whose last name is in `parent`, is or holds.
fn add(parent: &OwnedFd, path: &str, depth: usize, listing: &mut Listing) -> io::Result<()> {
    let name = split(path).1;
    let Some(stat) = found(statat(parent, name, AtFlags::SYMLINK_NOFOLLOW))? else { return Ok(()) };
    listing.disk_bytes += stat.st_blocks as u64 * 512;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => listing.files.push(FileInfo {
            path: path.to_owned(),
            bytes: stat.st_size as u64,
            modified: modified(&stat),
            access: Some((stat.st_mode & 0o777, stat.st_uid, stat.st_gid)),
            etag: None,
        }),
        FileType::Directory if depth > 0 => {
            let Some(folder) = found(openat(parent, name, AS_FOLDER, Mode::empty()))? else { return Ok(()) };
            for inner in names_in(&folder)? {
                match str::from_utf8(&inner) {
                    Ok(inner) => add(&folder, &format!("{path}/{inner}"), depth - 1, listing)?,
                    Err(_) => listing.untouchable.push(format!("{path}/{}", String::from_utf8_lossy(&inner))),
                }
            }
            listing.folders.push((path.to_owned(), modified(&stat)));
        }
        _ => listing.untouchable.push(path.to_owned()),
    }
    Ok(())
}

impl Root for Folder {
    fn threads(&self) -> usize {
        1
    }

    fn list(&self, path: &str) -> Result<Listing> {
        self.listed(path).map_err(self.failed("list", path))
    }

    fn folders_in(&self, path: &str) -> Result<Vec<String>> {
        let list = || {
            let Some(folder) = self.descend(path, |_, _| Ok(()))? else { return Ok(Vec::new()) };
            let is_folder = |name: &String| {
                statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
            };
            let names = names_in(&folder)?.into_iter().filter_map(|name| String::from_utf8(name).ok());
            Ok(names.filter(|name| name != "lost+found" && is_folder(name)).collect())
        };
        list().map_err(self.failed("list", path))
    }

    fn read(&self, file: &FileInfo, receive: &mut dyn FnMut(Bytes) -> Result<()>) -> Result<bool> {
        let (failed, flags) =
            (self.failed("read", &file.path), OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC);
        let Some(opened) =
            self.at(&file.path, |folder, name| openat(folder, name, flags, Mode::empty())).map_err(&failed)?
        else {
            return Ok(false);
        };
        let mut rest = File::from(opened).take(file.bytes);
        while rest.limit() > 0 {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES.min(rest.limit() as usize));
            if rest.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk).map_err(&failed)? == 0 {
                break;
            }
            receive(chunk.into())?;
        }
        Ok(true)
    }

    fn write(&self, file: &FileInfo, chunks: &mut dyn Iterator<Item = Result<Bytes>>) -> Result<()> {
        // Another attempt uses the same name, and so clears away what a crash left.
        let (failed, name) = (
            self.failed("write", &file.path),
            format!(".rowsweep-{:x}", xxhash_rust::xxh3::xxh3_64(file.path.as_bytes())),
        );
        let (folder, mut draft) = self.draft(file, &name).map_err(&failed)?;
        let mut fill = || {
            for chunk in &mut *chunks {
                draft.write_all(&chunk?).map_err(&failed)?;
            }
            file.modified.try_into().map_or(Ok(()), |time| draft.set_modified(time)).map_err(&failed)?;
            renameat(&folder, &name, &folder, split(&file.path).1).map_err(|error| failed(error.into()))
        };
        fill().inspect_err(|_| _ = unlinkat(&folder, &name, AtFlags::empty()))
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.at(path, |folder, name| unlinkat(folder, name, AtFlags::empty()))
            .map(drop)
            .map_err(self.failed("remove", path))
    }

    fn remove_empty(&self, folders: &[&str]) -> Result<()> {
        for path in folders {
            // One that is not empty, or that is a mount point, stays.
            let remove = |folder: &OwnedFd, name: &str| Ok(unlinkat(folder, name, AtFlags::REMOVEDIR).is_ok());
            self.at(path, remove).map_err(self.failed("remove", path))?;
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        rustix::fs::syncfs(&self.root).map_err(|error| self.failed("flush", "")(error.into()))
    }
}
