//! Has cargo watch paths that do not exist yet, such as a package's `tests` folder.
//!
//! Told to watch a missing path, cargo reruns the script on every build. But in a folder that it
//! watches it follows symbolic links, and passes over those that lead nowhere. So it is given a
//! folder of links to the missing paths, and notices when one of them comes to exist.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The paths to give cargo so that it watches these. The links go in a folder under `out`.
pub(crate) fn watchable(mut paths: Vec<&Path>, out: &Path) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup();
    let (present, missing): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.exists());
    let mut watched: Vec<_> = present.into_iter().map(Path::to_owned).collect();
    let folder = out.join("missing");
    // Where links cannot be made, a new path goes unnoticed until another source changes.
    if link_all(&missing, &folder).is_ok() {
        watched.push(folder);
    }
    watched
}

fn link_all(targets: &[&Path], folder: &Path) -> io::Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(folder)?;
    for (number, target) in targets.iter().enumerate() {
        link(target, &folder.join(number.to_string()))?;
    }
    // With the current time, cargo would take the folder for a change made after this run began.
    File::open(folder)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))
}

#[cfg(unix)]
fn link(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn link(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
