//! The bytes of a store, wherever they lie.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use rowsweep_core::{Error, Result};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build());

pub(crate) struct Objects {
    inner: Arc<dyn ObjectStore>,
    folder: PathBuf,
    /// The store, for people.
    pub label: String,
}

impl Objects {
    pub fn open(location: &str, create: bool) -> Result<Self> {
        if let Some((scheme, _)) = location.split_once("://") {
            return Err(Error::usage(format!("{scheme}:// is not a kind of store that rowsweep knows"))
                .remedy("Give a folder."));
        }
        let folder = PathBuf::from(location);
        if create && !folder.is_dir() {
            create_durably(&folder)
                .map_err(|error| Error::store(format!("could not create the store {location}: {error}")))?;
        }
        if !folder.is_dir() {
            return Err(Error::refused(format!("there is no store at {location}")));
        }
        let local = LocalFileSystem::new_with_prefix(&folder)
            .map_err(|error| Error::store(format!("could not open {location}: {error}")))?;
        Ok(Self { inner: Arc::new(local.with_fsync(true)), folder, label: location.to_owned() })
    }

    /// Runs one request about `path`. `None` means that it was not found, or for a write, that it exists.
    fn request<T, F>(&self, verb: &str, path: &str, start: impl FnOnce(Path) -> F) -> Result<Option<T>>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::store(format!("could not {verb} {path} in the store {}: {cause}", self.label))
        };
        let runtime = RUNTIME.as_ref().map_err(|error| failed(error))?;
        match runtime.block_on(start(Path::parse(path).map_err(|error| failed(&error))?)) {
            Ok(answer) => Ok(Some(answer)),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(None),
            Err(object_store::Error::NotFound { .. }) if verb != "write" => Ok(None),
            Err(error) => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                Err(failed(causes.last().unwrap_or(&error)))
            }
        }
    }

    /// Writes durably, unless the path is taken. Returns whether it wrote.
    pub fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        fail::fail_point!("store-write", |_| Err(Error::store(format!("could not write {path}: injected failure"))));
        let put = |path| async move { self.inner.put_opts(&path, bytes.into(), PutMode::Create.into()).await };
        Ok(self.request("write", path, put)?.is_some())
    }

    pub fn replace(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.request("write", path, |path| async move { self.inner.put(&path, bytes.into()).await }).map(drop)
    }

    pub fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.request("read", path, |path| async move { self.inner.get(&path).await?.bytes().await })
    }

    pub fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        self.request("read", path, |path| async move { self.inner.get_range(&path, range).await })
    }

    pub fn size(&self, path: &str) -> Result<Option<u64>> {
        self.request("read", path, |path| async move { Ok(self.inner.head(&path).await?.size) })
    }

    pub fn remove(&self, path: &str) -> Result<()> {
        self.request("remove", path, |path| async move { self.inner.delete(&path).await }).map(drop)
    }

    /// The sorted names of the files under a folder that come after `after`.
    pub fn list_after(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        let list = |path: Path| async move {
            let offset = path.clone().join(after);
            self.inner.list_with_offset(Some(&path), &offset).try_collect::<Vec<_>>().await
        };
        Ok(sorted_names(self.request("list", folder, list)?.unwrap_or_default()))
    }

    /// The sorted names of the files directly in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing =
            self.request("list", folder, |path| async move { self.inner.list_with_delimiter(Some(&path)).await })?;
        Ok(sorted_names(listing.map(|listing| listing.objects).unwrap_or_default()))
    }

    /// Removes the files in a folder that `is_garbage` names, with any half-written `name#1` that a crash left of
    /// them. object_store does not list those.
    pub fn remove_where(&self, folder: &str, is_garbage: impl Fn(&str) -> bool) -> Result<()> {
        for name in self.list(folder)?.iter().filter(|name| is_garbage(name)) {
            self.remove(&format!("{folder}/{name}"))?;
        }
        for entry in std::fs::read_dir(self.folder.join(folder)).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| is_garbage(name)) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

fn sorted_names(objects: Vec<object_store::ObjectMeta>) -> Vec<String> {
    let mut names: Vec<String> =
        objects.iter().filter_map(|object| object.location.filename().map(str::to_owned)).collect();
    names.sort();
    names
}

/// A folder whose own name is not on disk could vanish in a power cut, with every file in it.
fn create_durably(folder: &std::path::Path) -> std::io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    std::fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(new).try_for_each(|parent| std::fs::File::open(parent)?.sync_all())
}
