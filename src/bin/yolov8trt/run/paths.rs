//! Names every output file before any is written, and refuses those that would destroy something.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::Args;
use super::input::{Input, extension, stem};
use super::json::Lines;

/// A file that may be written. It is created only when there is something to put in it.
#[derive(Clone)]
pub struct Destination {
    pub path: PathBuf,
    may_exist: bool,
}

impl Destination {
    pub fn create(&self) -> Result<File> {
        let file = File::options().write(true).create(true).truncate(true).create_new(!self.may_exist).open(&self.path);
        file.with_context(|| self.failure())
    }

    pub fn failure(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

pub enum Annotated {
    Video { file: Destination, muxer: &'static str },
    Pictures { files: Vec<Destination>, encoder: &'static str },
}

/// What one input writes.
#[derive(Default)]
pub struct Outputs {
    pub annotated: Option<Annotated>,
    pub json: Option<Arc<Lines>>,
}

/// Equal for two names of one file.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Existing(u64, u64),
    New(PathBuf),
}

fn existing(path: &Path) -> Option<Identity> {
    fs::metadata(path).ok().map(|file| Identity::Existing(file.dev(), file.ino()))
}

struct Claims {
    read: HashSet<Identity>,
    written: HashSet<Identity>,
    overwrite: bool,
}

impl Claims {
    fn claim(&mut self, path: PathBuf) -> Result<Destination> {
        let shown = path.display();
        ensure!(
            !path.is_dir(),
            "{shown} is a folder; name a file in it, such as {}",
            path.join("{name}.mp4").display()
        );
        let identity = match existing(&path) {
            Some(identity) => identity,
            None => {
                let folder = std::path::absolute(&path).and_then(|path| path.with_file_name("").canonicalize());
                let folder = folder.with_context(|| format!("cannot use the folder of {shown}"))?;
                Identity::New(folder.join(path.file_name().unwrap_or_default()))
            }
        };
        ensure!(!self.read.contains(&identity), "{shown} is an input, and is never overwritten; choose another path");
        ensure!(
            self.written.insert(identity),
            "{shown} would be written twice; put {{number}} or {{name}} in the path, and give pictures distinct names"
        );
        ensure!(self.overwrite || !path.is_file(), "{shown} exists; choose another path, or add --overwrite");
        // A pipe or a device loses nothing by being opened.
        Ok(Destination { may_exist: self.overwrite || path.exists(), path })
    }

    fn annotated(&mut self, template: &str, input: &Input) -> Result<Annotated> {
        let mut video = |muxer| Ok(Annotated::Video { file: self.claim(fill(template, input, &input.name))?, muxer });
        let encoder = match extension(template.as_ref()).as_str() {
            "mp4" | "m4v" => return video("mp4mux"),
            "mov" => return video("qtmux"),
            "mkv" => return video("matroskamux"),
            "jpg" | "jpeg" => "jpegenc",
            "png" => "pngenc",
            _ => bail!("--output {template} must end in .mp4, .mov or .mkv, or for pictures .jpg or .png"),
        };
        let pictures =
            input.pictures().with_context(|| format!("{} is a video; give --output an .mp4", input.label))?;
        let files = pictures.iter().map(|picture| self.claim(fill(template, input, &stem(picture))));
        Ok(Annotated::Pictures { files: files.collect::<Result<_>>()?, encoder })
    }
}

fn fill(template: &str, input: &Input, name: &str) -> PathBuf {
    template.replace("{number}", &input.number.to_string()).replace("{name}", name).into()
}

/// Each input's outputs. `also_read` are the other files that the run reads.
pub fn plan(args: &Args, inputs: &[Input], also_read: impl Iterator<Item = PathBuf>) -> Result<Vec<Outputs>> {
    let read = inputs.iter().flat_map(|input| input.path.iter().chain(input.pictures().unwrap_or_default()).cloned());
    let read = read.chain(also_read).filter_map(|path| existing(&path)).collect();
    let mut claims = Claims { read, written: HashSet::new(), overwrite: args.overwrite };
    // Inputs whose JSON has the same path share the file.
    let mut json_files = HashMap::from([(PathBuf::from("-"), Arc::new(Lines::StandardOutput))]);
    let mut plan_one = |input: &Input| {
        let annotated = args.output.as_ref().map(|template| claims.annotated(template, input)).transpose()?;
        let json = args.json.as_ref().map(|template| fill(template, input, &input.name));
        if let Some(path) = json.as_ref().filter(|&path| !json_files.contains_key(path)) {
            json_files.insert(path.clone(), Arc::new(Lines::file(claims.claim(path.clone())?)));
        }
        Ok(Outputs { annotated, json: json.map(|path| json_files[&path].clone()) })
    };
    inputs.iter().map(|input| if input.source.is_ok() { plan_one(input) } else { Ok(Outputs::default()) }).collect()
}
