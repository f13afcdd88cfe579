//! Finding the files of an export, and seeing that none is missing before any is read.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use prost::Message;

use super::log::LogReader;
use super::proto::{OverallMetadata, PartMetadata};
use crate::failure::{Failure, Result};

const OVERALL: &str = ".overall_export_metadata";
const PART: &str = ".export_metadata";
const OUTPUT: &str = "output-";

/// How many levels of folders are searched. An export's own files are two down.
const DEPTH: usize = 4;
const METADATA_BYTES: u64 = 16 << 20;

pub(in crate::import) struct Export {
    pub(super) parts: Vec<Part>,
}

/// The entities of some kinds and namespaces.
pub(super) struct Part {
    pub(super) name: String,
    pub(super) outputs: Vec<Output>,
    /// How many entities the overall metadata says that it has. Without that file it is 0.
    pub(super) listed_entities: u64,
}

pub(super) struct Output {
    pub(super) path: PathBuf,
    /// Its path within the export, for messages.
    pub(super) name: String,
    size: u64,
}

impl Export {
    /// Whether the path is a folder, or is named as one of an export's files is.
    pub(in crate::import) fn is_at(path: &Path) -> bool {
        path.is_dir() || is_named(path, OVERALL) || is_named(path, PART) || is_output(path)
    }

    /// Goes by the overall metadata if there is any, or else by that of each part, or else by the
    /// files' names.
    pub(in crate::import) fn open(path: &Path) -> Result<Self> {
        let mut files = Vec::new();
        let root = if path.is_dir() {
            list_files(path, DEPTH, &mut files).map_err(Failure::usage)?;
            path
        } else {
            files.push(path.to_owned());
            folder_of(path)
        };
        files.sort();
        let named = |ending| Vec::from_iter(files.iter().filter(|file| is_named(file, ending)));
        let parts = match (&named(OVERALL)[..], &named(PART)[..]) {
            ([overall], _) => listed_parts(root, overall)?,
            ([one, other, ..], _) => {
                return Err(Failure::usage(format_args!(
                    "it holds several exports, such as {} and {}; give one of them",
                    name_in(root, one),
                    name_in(root, other)
                )));
            }
            ([], []) => vec![unlisted_part(root, &files)?],
            ([], parts) => {
                parts.iter().map(|it| listed_part(root, it, 0)).collect::<Result<_>>()?
            }
        };
        Ok(Self { parts })
    }

    /// The bytes of all its entities.
    pub(in crate::import) fn size(&self) -> u64 {
        self.parts.iter().flat_map(|part| &part.outputs).map(|output| output.size).sum()
    }
}

fn listed_parts(root: &Path, overall: &Path) -> Result<Vec<Part>> {
    let located = |failure: Failure| failure.within(name_in(root, overall));
    let mut log = LogReader::new(File::open(overall).map_err(Failure::usage).map_err(located)?);
    // The first record is the format's version.
    log.next_record().map_err(located)?.ok_or_else(|| located(Failure::usage("it is empty")))?;
    let mut parts = Vec::new();
    while let Some(record) = log.next_record().map_err(located)? {
        let metadata = OverallMetadata::decode(record).map_err(not_metadata).map_err(located)?;
        for listed in metadata.parts {
            let path = beside(overall, &listed.path).map_err(located)?;
            parts.push(listed_part(root, &path, listed.entities)?);
        }
    }
    Ok(parts)
}

fn listed_part(root: &Path, metadata: &Path, listed_entities: u64) -> Result<Part> {
    let name = name_in(root, metadata);
    let located = |failure: Failure| failure.within(&name);
    let mut bytes = Vec::new();
    let read =
        File::open(metadata).and_then(|file| file.take(METADATA_BYTES).read_to_end(&mut bytes));
    read.map_err(incomplete).map_err(located)?;
    let kinds = PartMetadata::decode(&bytes[..]).map_err(not_metadata).map_err(located)?.kinds;
    if kinds.is_empty() {
        return Err(located(Failure::usage("it lists no files; download the export again")));
    }
    let mut outputs = Vec::new();
    for file in kinds.iter().flat_map(|kind| &kind.files) {
        outputs.push(Output::new(root, beside(metadata, file).map_err(located)?)?);
    }
    Ok(Part { name, outputs, listed_entities })
}

fn unlisted_part(root: &Path, files: &[PathBuf]) -> Result<Part> {
    let paths = files.iter().filter(|file| is_output(file));
    let outputs = paths.map(|path| Output::new(root, path.clone())).collect::<Result<Vec<_>>>()?;
    if outputs.is_empty() {
        return Err(Failure::usage(format_args!(
            "it is a folder, but not that of a managed export: it has no file *{OVERALL}, *{PART} or {OUTPUT}N"
        )));
    }
    Ok(Part { name: String::new(), outputs, listed_entities: 0 })
}

impl Output {
    fn new(root: &Path, path: PathBuf) -> Result<Self> {
        let name = name_in(root, &path);
        let size = path.metadata().map_err(|error| incomplete(error).within(&name))?.len();
        Ok(Self { path, name, size })
    }
}

/// The file that a metadata file lists, which must not lie outside that one's folder.
fn beside(metadata: &Path, listed: &str) -> Result<PathBuf> {
    if !Path::new(listed).components().all(|step| matches!(step, Component::Normal(_))) {
        return Err(Failure::usage(format_args!(
            "it lists {listed:?}, which is outside the export"
        )));
    }
    Ok(folder_of(metadata).join(listed))
}

fn list_files(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        // An archive from macOS has a hidden twin of each file.
        if file_name(&path).starts_with('.') {
            continue;
        }
        if !path.is_dir() {
            files.push(path);
        } else if depth > 0 {
            list_files(&path, depth - 1, files)?;
        }
    }
    Ok(())
}

fn incomplete(error: std::io::Error) -> Failure {
    Failure::usage(format_args!("{error}; the whole export is needed"))
}

fn not_metadata(error: prost::DecodeError) -> Failure {
    Failure::usage(format_args!("it is damaged, or is no export's metadata: {error}"))
}

fn is_named(path: &Path, ending: &str) -> bool {
    file_name(path).ends_with(ending)
}

fn is_output(path: &Path) -> bool {
    file_name(path).strip_prefix(OUTPUT).is_some_and(|number| number.parse::<u64>().is_ok())
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn name_in(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).display().to_string()
}
