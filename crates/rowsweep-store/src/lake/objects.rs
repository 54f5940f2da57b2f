//! The bytes of a folder or a bucket.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use rowsweep_core::words::innermost_cause;
use rowsweep_core::{Error, ErrorKind, Result};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use super::cloud;
use crate::Haste;

/// A bucket whose quickest answer took longer is too far away for locks to wait on.
const NEAR: Duration = Duration::from_millis(20);
const HURRIED_FOR_BUCKET: Duration = Duration::from_millis(400);
/// A busy disk can take a while to flush, and the database then waits on it just as we do.
const HURRIED_FOR_FOLDER: Duration = Duration::from_secs(5);
const WRITE_ATTEMPTS: usize = 3;
const PART_BYTES: usize = 8 << 20;

static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build());

pub(crate) struct Objects {
    inner: Arc<dyn ObjectStore>,
    /// `None` for a bucket.
    folder: Option<PathBuf>,
    pub label: String,
    quickest: Mutex<Duration>,
    was_late: AtomicBool,
}

impl Objects {
    pub fn open(location: &str, create: bool) -> Result<Self> {
        let (inner, folder) = match location.split_once("://") {
            Some((scheme, place)) => (cloud::open(scheme, place)?, None),
            None => (open_folder(location, create)?, Some(std::path::absolute(location)?)),
        };
        Ok(Self {
            inner,
            folder,
            label: location.to_owned(),
            quickest: Mutex::new(Duration::MAX),
            was_late: AtomicBool::new(false),
        })
    }

    pub fn is_slow(&self) -> bool {
        self.was_late.load(Ordering::Relaxed) || self.folder.is_none() && *self.quickest.lock() > NEAR
    }

    /// Runs one request about `path`. `None` means that it was not found, or for a write, that it exists.
    fn request<T, F>(&self, verb: &str, path: &str, haste: Haste, start: impl FnOnce(Path) -> F) -> Result<Option<T>>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let failed = |kind, cause: &dyn std::fmt::Display| {
            // A URL's query can hold a signature.
            let cause = cause
                .to_string()
                .split(' ')
                .map(|word| if word.contains("://") { word.split('?').next().unwrap_or("") } else { word })
                .collect::<Vec<_>>()
                .join(" ");
            Error::new(kind, format!("could not {verb} {path} in {}: {cause}", self.label))
        };
        let runtime = RUNTIME.as_ref().map_err(|error| failed(ErrorKind::Store, error))?;
        let request = start(Path::parse(path).map_err(|error| failed(ErrorKind::Store, &error))?);
        let limit = match (haste, &self.folder) {
            (Haste::Patient, _) => Duration::MAX,
            (Haste::Hurried, Some(_)) => HURRIED_FOR_FOLDER,
            (Haste::Hurried, None) => HURRIED_FOR_BUCKET,
        };
        let started = Instant::now();
        let Ok(outcome) = runtime.block_on(async { tokio::time::timeout(limit, request).await }) else {
            self.was_late.store(true, Ordering::Relaxed);
            return Err(failed(ErrorKind::TooSlow, &format!("no answer in {limit:?}")));
        };
        let mut quickest = self.quickest.lock();
        *quickest = started.elapsed().min(*quickest);
        match outcome {
            Ok(answer) => Ok(Some(answer)),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(None),
            Err(object_store::Error::NotFound { .. }) if verb != "write" => Ok(None),
            Err(error) => {
                let may_pass = self.folder.is_none() && matches!(error, object_store::Error::Generic { .. });
                Err(failed(if may_pass { ErrorKind::Unavailable } else { ErrorKind::Store }, &innermost_cause(&error)))
            }
        }
    }

    /// Writes durably, unless the path is taken. Returns whether it wrote.
    pub fn create(&self, path: &str, bytes: Bytes, haste: Haste) -> Result<bool> {
        let attempt = || {
            let payload = bytes.clone().into();
            self.request("write", path, haste, |path| async move {
                self.inner.put_opts(&path, payload, PutMode::Create.into()).await
            })
        };
        // object_store won't repeat a create that was cut off. We can: callers check what they find in its place.
        let is_final = |outcome: &Result<_>| {
            haste == Haste::Hurried || !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable)
        };
        Ok((1..WRITE_ATTEMPTS).map(|_| attempt()).find(is_final).unwrap_or_else(attempt)?.is_some())
    }

    pub fn get(&self, path: &str, haste: Haste) -> Result<Option<Bytes>> {
        self.request("read", path, haste, |path| async move { self.inner.get(&path).await?.bytes().await })
    }

    pub fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        self.request("read", path, Haste::Patient, |path| async move { self.inner.get_range(&path, range).await })
    }

    pub fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Option<Vec<Bytes>>> {
        let Some(folder) = &self.folder else {
            return self.request("read", path, Haste::Patient, |path| async move {
                self.inner.get_ranges(&path, ranges).await
            });
        };
        // object_store would hand each call to another thread, which takes longer than a small piece's read.
        let read = |file: File| {
            let of = |range: &Range<u64>| {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start).map(|()| Bytes::from(bytes))
            };
            ranges.iter().map(of).collect()
        };
        match File::open(folder.join(path)).and_then(read) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            outcome => outcome
                .map(Some)
                .map_err(|error| Error::store(format!("could not read {path} in {}: {error}", self.label))),
        }
    }

    pub fn describe(&self, path: &str) -> Result<Option<ObjectMeta>> {
        self.request("read", path, Haste::Patient, |path| async move { self.inner.head(&path).await })
    }

    /// Fails unless there is such a bucket, and we may list it.
    pub fn check_reachable(&self) -> Result<()> {
        let first = self.request("list", "", Haste::Patient, |_| async { self.inner.list(None).try_next().await })?;
        first.map(drop).ok_or_else(|| Error::refused(format!("there is no bucket {}", self.label)))
    }

    /// Creates or replaces an object of any size.
    pub fn upload(&self, path: &str, bytes: u64, chunks: &mut dyn Iterator<Item = Result<Bytes>>) -> Result<()> {
        // S3 takes up to 10,000 parts.
        let part_bytes = PART_BYTES.max(bytes as usize / 9000);
        let open = |path| async move {
            Ok(BufWriter::with_capacity(self.inner.clone(), path, part_bytes).with_max_concurrency(2))
        };
        let Some(mut writer) = self.request("write", path, Haste::Patient, open)? else { return Ok(()) };
        // Getting a chunk may be a request too, so it can't be done inside one.
        for chunk in chunks {
            let chunk = chunk.inspect_err(|_| _ = self.request("write", path, Haste::Patient, |_| writer.abort()))?;
            self.request("write", path, Haste::Patient, |_| writer.put(chunk))?;
        }
        let failed = |error: std::io::Error| object_store::Error::Generic { store: "bucket", source: error.into() };
        self.request("write", path, Haste::Patient, |_| async { writer.shutdown().await.map_err(failed) }).map(drop)
    }

    /// Everything under a folder, at any depth.
    pub fn list_below(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        let list = |path: Path| async move { self.inner.list(Some(&path)).try_collect().await };
        Ok(self.request("list", folder, Haste::Patient, list)?.unwrap_or_default())
    }

    fn listing(&self, folder: &str) -> Result<Option<ListResult>> {
        self.request(
            "list",
            folder,
            Haste::Patient,
            |path| async move { self.inner.list_with_delimiter(Some(&path)).await },
        )
    }

    /// The names of the folders directly in one.
    pub fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let folders = self.listing(folder)?.into_iter().flat_map(|listing| listing.common_prefixes);
        Ok(folders.filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    pub fn remove(&self, path: &str) -> Result<()> {
        self.request("remove", path, Haste::Patient, |path| async move { self.inner.delete(&path).await }).map(drop)
    }

    /// The sorted names of the files under a folder that come after `after`.
    pub fn list_after(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        let list = |path: Path| async move {
            let offset = path.clone().join(after);
            self.inner.list_with_offset(Some(&path), &offset).try_collect::<Vec<_>>().await
        };
        Ok(sorted_names(self.request("list", folder, Haste::Patient, list)?.unwrap_or_default()))
    }

    /// The sorted names of the files directly in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(sorted_names(self.listing(folder)?.map(|listing| listing.objects).unwrap_or_default()))
    }

    /// Removes the files in a folder that `is_garbage` names, with any half-written `name#1` that a crash left of
    /// them. object_store does not list those.
    pub fn remove_where(&self, folder: &str, is_garbage: &dyn Fn(&str) -> bool) -> Result<()> {
        let names: Vec<String> = self.list(folder)?.into_iter().filter(|name| is_garbage(name)).collect();
        let remove_all = |folder: Path| {
            let paths: Vec<_> = names.iter().map(|name| Ok(folder.clone().join(name.as_str()))).collect();
            self.inner.delete_stream(Box::pin(futures_util::stream::iter(paths))).try_collect::<Vec<_>>()
        };
        self.request("clear", folder, Haste::Patient, remove_all)?;
        for entry in self.folder.iter().flat_map(|root| std::fs::read_dir(root.join(folder))).flatten().flatten() {
            if entry.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| is_garbage(name)) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

fn sorted_names(objects: Vec<ObjectMeta>) -> Vec<String> {
    let mut names: Vec<String> =
        objects.iter().filter_map(|object| object.location.filename().map(str::to_owned)).collect();
    names.sort();
    names
}

fn open_folder(location: &str, create: bool) -> Result<Arc<dyn ObjectStore>> {
    let folder = std::path::Path::new(location);
    if create && !folder.is_dir() {
        create_durably(folder)
            .map_err(|error| Error::store(format!("could not create the store {location}: {error}")))?;
    }
    if !folder.is_dir() {
        return Err(Error::refused(format!("there is no store at {location}")));
    }
    let local = LocalFileSystem::new_with_prefix(folder)
        .map_err(|error| Error::store(format!("could not open {location}: {error}")))?;
    Ok(Arc::new(local.with_fsync(true)))
}

/// A folder whose own name is not on disk could vanish in a power cut, with every file in it.
fn create_durably(folder: &std::path::Path) -> std::io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    std::fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(new).try_for_each(|parent| File::open(parent)?.sync_all())
}
