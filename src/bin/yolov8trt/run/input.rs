//! What each input on the command line is, and how to speak of it without giving its password away.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const CAMERA_SCHEMES: [&str; 6] = ["rtsp", "rtmp", "rtp", "srt", "udp", "v4l2"];
const PICTURE_EXTENSIONS: [&str; 9] = ["jpg", "jpeg", "jfif", "mpo", "png", "bmp", "webp", "tif", "tiff"];

pub enum Source {
    /// A URI that has an end.
    Video(String),
    Pictures(Vec<PathBuf>),
    /// A URI that is live.
    Camera(String),
}

pub struct Input {
    pub number: usize,
    /// Safe to print.
    pub label: String,
    /// What `{name}` stands for.
    pub name: String,
    pub path: Option<PathBuf>,
    pub source: Result<Source>,
    pub redactor: Redactor,
}

impl Input {
    pub fn new(number: usize, argument: &Path) -> Self {
        let text = argument.to_string_lossy();
        let path = glib::filename_from_uri(&text).map_or(argument.into(), |(path, _)| path);
        let (shown, name, path, source) = match Address::parse(&text).filter(|address| address.scheme != "file") {
            Some(address) => (address.public(), address.host.replace(':', "-"), None, remote(&address, &text)),
            None => {
                // A camera's address with a slip in its scheme is taken for a file.
                let hidden = text.rsplit_once('@').filter(|(login, _)| login.contains(':') && !path.exists());
                let shown = hidden.map_or(text.to_string(), |(_, rest)| format!("***@{rest}"));
                (
                    shown,
                    stem(&path.canonicalize().ok().filter(|_| path.is_dir()).unwrap_or(path.clone())),
                    Some(path.clone()),
                    local(&path),
                )
            }
        };
        Self { number, label: format!("[{number}] {shown}"), name, path, source, redactor: Redactor::new(&text) }
    }

    pub fn is_camera(&self) -> bool {
        matches!(self.source, Ok(Source::Camera(_)))
    }

    pub fn pictures(&self) -> Option<&[PathBuf]> {
        if let Ok(Source::Pictures(pictures)) = &self.source { Some(pictures) } else { None }
    }
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn file_uri(path: &Path) -> Result<String> {
    Ok(glib::filename_to_uri(std::path::absolute(path)?, None)?.into())
}

fn remote(address: &Address, uri: &str) -> Result<Source> {
    let scheme = &address.scheme;
    let can_read = |factory: &gst::ElementFactory| {
        factory.uri_type() == gst::URIType::Src && factory.uri_protocols().iter().any(|known| known == scheme)
    };
    let factories = gst::ElementFactory::factories_with_type(gst::ElementFactoryType::ANY, gst::Rank::NONE);
    ensure!(factories.iter().any(can_read), "no installed GStreamer plugin reads {scheme}:// addresses");
    let is_camera = CAMERA_SCHEMES.iter().any(|camera| scheme.starts_with(camera));
    Ok(if is_camera { Source::Camera(uri.into()) } else { Source::Video(uri.into()) })
}

fn local(path: &Path) -> Result<Source> {
    let metadata = fs::metadata(path).context("cannot read it")?;
    let is_picture = |path: &Path| PICTURE_EXTENSIONS.contains(&extension(path).as_str());
    if metadata.file_type().is_char_device() {
        ensure!(path.canonicalize()?.to_string_lossy().starts_with("/dev/video"), "this device is not a camera");
        // The name as given, since a link in /dev/v4l follows a camera that is plugged in again.
        return Ok(Source::Camera(format!("v4l2://{}", std::path::absolute(path)?.display())));
    }
    if !metadata.is_dir() {
        ensure!(!metadata.is_file() || metadata.len() > 0, "the file is empty");
        ensure!(
            extension(path) != "gif" || gst::version().1 != 22,
            "GStreamer 1.22 never finds the end of a GIF; convert it first, as with: ffmpeg -i FILE.gif FILE.mp4"
        );
        return Ok(if is_picture(path) { Source::Pictures(vec![path.into()]) } else { Source::Video(file_uri(path)?) });
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut pictures: Vec<PathBuf> = entries.context("cannot read the folder")?;
    pictures.retain(|path| is_picture(path) && !stem(path).starts_with('.') && !path.is_dir());
    ensure!(!pictures.is_empty(), "the folder has no pictures ({})", PICTURE_EXTENSIONS.join(", "));
    // This puts frame2 before frame10.
    pictures.sort_by_cached_key(|path| glib::FilenameCollationKey::from(path.to_string_lossy()));
    Ok(Source::Pictures(pictures))
}

/// A URI's parts. It is split leniently, since people paste passwords with `@`, `/` and `#` in them unescaped.
pub struct Address<'a> {
    pub scheme: String,
    login: Option<&'a str>,
    host: &'a str,
    /// The host and all that follows it.
    location: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(uri: &'a str) -> Option<Self> {
        let (scheme, rest) = uri.split_once("://")?;
        let split = rest.rsplit_once('@').filter(|(login, _)| login.contains(':') || !login.contains('/'));
        let (login, location) = split.map_or((None, rest), |(login, location)| (Some(login), location));
        let host = location.split(['/', '?', '#']).next()?;
        let is_scheme = scheme.chars().all(|each| each.is_ascii_alphanumeric() || "+-.".contains(each));
        is_scheme.then(|| Self { scheme: scheme.to_lowercase(), login, host, location })
    }

    /// Many cameras take their password in the path or the query, so those are left out too.
    fn public(&self) -> String {
        format!("{}://{}", self.scheme, if self.host.is_empty() { self.location } else { self.host })
    }

    pub fn without_login(&self) -> String {
        format!("{}://{}", self.scheme, self.location)
    }

    /// The user and the password, unescaped.
    pub fn login(&self) -> Option<[String; 2]> {
        let (user, password) = self.login.map(|login| login.split_once(':').unwrap_or((login, "")))?;
        Some([user, password].map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()))
    }
}

/// Takes an input's secrets out of the messages that GStreamer writes about it.
#[derive(Clone)]
pub struct Redactor(Vec<(String, String)>);

impl Redactor {
    fn new(uri: &str) -> Self {
        let Some(address) = Address::parse(uri).filter(|address| !address.host.is_empty()) else {
            return Self(Vec::new());
        };
        let path = Some(&address.location[address.host.len()..]).filter(|path| path.len() > 1);
        let login = address.login.map(|login| format!("{login}@"));
        Self(
            login
                .into_iter()
                .map(|login| (login, String::new()))
                .chain(path.map(|path| (path.into(), "/...".into())))
                .collect(),
        )
    }

    pub fn clean(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (secret, cover)| text.replace(secret, cover))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_and_hidden_wherever_it_is() {
        for (uri, password) in [
            ("rtsp://admin:s3cret@cam:554/live", Some("s3cret")),
            ("rtsp://admin:s3cret@/#?x@cam:554/live", Some("s3cret@/#?x")),
            ("rtsp://admin:s3cret%40@cam:554", Some("s3cret@")),
            ("rtsp://admin:s3cret%@cam:554", Some("s3cret%")),
            ("rtsp://cam:554/user=admin&password=s3cret", None),
            ("rtsp://cam:554?passphrase=s3cret", None),
        ] {
            let address = Address::parse(uri).unwrap();
            assert_eq!(address.public(), "rtsp://cam:554");
            assert_eq!(address.login().map(|[_, password]| password).as_deref(), password);
            let message = Redactor::new(uri).clean(&format!("cannot open '{uri}' or {}", address.without_login()));
            assert!(!message.contains("s3cret"), "{message}");
        }
    }
}
