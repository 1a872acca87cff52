//! Keeps what is slow to make (engines, compiled kernels) on disk. Any entry may be lost at any time.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Past this many bytes, the entries that were used longest ago are removed.
pub const MAX_BYTES: u64 = 8 << 30;
const SUFFIX: &str = ".yolov8trt";
const UNFINISHED_SUFFIX: &str = ".yolov8trt-part";
/// No write takes this long, so an older unfinished file was left by a killed process.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Names an entry by everything that its content depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(blake3::Hash);

impl Key {
    pub fn new(parts: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&part.len().to_le_bytes()).update(part);
        }
        Self(hasher.finalize())
    }

    fn checksum(&self, content: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), content)
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    folder: Option<PathBuf>,
}

impl Default for Cache {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Cache {
    /// A cache in `folder`, or else in the user's XDG cache.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder: folder.or_else(|| Some(dirs::cache_dir()?.join("yolov8trt"))) }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The entry, if it is there, whole, and this user's own: entries are code that the GPU runs.
    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        let mut file = File::open(self.path(key)?).ok()?;
        // SAFETY: `geteuid` takes nothing and cannot fail.
        if file.metadata().ok()?.uid() != unsafe { libc::geteuid() } {
            return None;
        }
        let mut content = Vec::new();
        io::Read::read_to_end(&mut file, &mut content).ok()?;
        let checksum = content.split_off(content.len().checked_sub(blake3::OUT_LEN)?);
        // On a read-only cache the entry merely looks unused.
        let _ = file.set_modified(SystemTime::now());
        (key.checksum(&content) == checksum[..]).then_some(content)
    }

    /// Stores an entry atomically. A failure costs only time at the next start, so it is logged and no more.
    pub fn put(&self, key: Key, content: &[u8]) {
        if let Err(error) = self.write(key, content) {
            log::warn!("cannot write to the cache in {:?}: {error}; set cache-dir to a writable folder", self.folder);
        }
    }

    /// The entry, made and stored first if it is missing.
    pub fn get_or_make(&self, key: Key, make: impl FnOnce() -> anyhow::Result<Vec<u8>>) -> anyhow::Result<Vec<u8>> {
        self.get(key).map_or_else(|| make().inspect(|content| self.put(key, content)), Ok)
    }

    fn path(&self, key: Key) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{}{SUFFIX}", &key.0.to_hex()[..32])))
    }

    fn write(&self, key: Key, content: &[u8]) -> io::Result<()> {
        let (folder, path) = self.folder().zip(self.path(key)).ok_or(io::Error::other("no home folder"))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        evict(folder, MAX_BYTES.saturating_sub(content.len() as u64))?;
        let mut file = tempfile::Builder::new().suffix(UNFINISHED_SUFFIX).tempfile_in(folder)?;
        file.write_all(content)?;
        file.write_all(key.checksum(content).as_bytes())?;
        file.persist(path)?;
        Ok(())
    }
}

/// Removes old entries until `room` bytes hold the rest. The folder may have files that are not ours.
fn evict(folder: &Path, room: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        let (name, age) = (entry.file_name(), metadata.modified()?.elapsed().unwrap_or_default());
        if name.to_string_lossy().ends_with(SUFFIX) {
            entries.push((age, metadata.len(), entry.path()));
        } else if name.to_string_lossy().ends_with(UNFINISHED_SUFFIX) && age > ABANDONED_AFTER {
            // Another process may be removing it too, here and below.
            let _ = fs::remove_file(entry.path());
        }
    }
    entries.sort();
    let mut total = 0;
    for (_, size, path) in entries {
        total += size;
        if total > room {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_in(folder: &Path) -> Cache {
        Cache::new(Some(folder.join("cache")))
    }

    #[test]
    fn an_entry_is_made_once_and_is_private() {
        let home = tempfile::tempdir().unwrap();
        let (cache, key) = (cache_in(home.path()), Key::new(&[b"a", b"b"]));
        assert_eq!(cache.get_or_make(key, || Ok(b"engine".to_vec())).unwrap(), b"engine");
        assert_eq!(cache.get_or_make(key, || panic!("made twice")).unwrap(), b"engine");
        assert_eq!(cache.get(Key::new(&[b"ab", b""])), None);
        assert_eq!(fs::metadata(cache.folder().unwrap()).unwrap().mode() & 0o77, 0);
        assert_eq!(fs::metadata(cache.path(key).unwrap()).unwrap().mode() & 0o77, 0);
    }

    #[test]
    fn a_damaged_entry_is_never_returned() {
        let home = tempfile::tempdir().unwrap();
        let (cache, key) = (cache_in(home.path()), Key::new(&[b"a"]));
        cache.put(key, &[7; 100]);
        let whole = fs::read(cache.path(key).unwrap()).unwrap();
        let flipped = [&[8], &whole[1..]].concat();
        for damaged in [&whole[..0], &whole[..50], &whole[..whole.len() - 1], &flipped] {
            fs::write(cache.path(key).unwrap(), damaged).unwrap();
            assert_eq!(cache.get(key), None);
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_does_not_stop_the_work() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(cache_in(file.path()).get_or_make(Key::new(&[]), || Ok(vec![1])).unwrap(), [1]);
    }

    #[test]
    fn eviction_takes_the_oldest_and_spares_other_files() {
        let home = tempfile::tempdir().unwrap();
        let (cache, old, new) = (cache_in(home.path()), Key::new(&[b"old"]), Key::new(&[b"new"]));
        cache.put(old, &[0; 100]);
        cache.put(new, &[0; 100]);
        File::open(cache.path(old).unwrap()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let foreign = cache.folder().unwrap().join("model.onnx");
        fs::write(&foreign, [0; 1000]).unwrap();
        evict(cache.folder().unwrap(), 200).unwrap();
        assert!(cache.get(old).is_none() && cache.get(new).is_some() && foreign.exists());
    }
}
