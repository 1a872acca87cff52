//! Where the server listens, and who may watch.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::run::RtspArgs;

const PASSWORD_VARIABLE: &str = "YOLOV8TRT_RTSP_PASSWORD";
const MOST_FILE_BYTES: u64 = 4096;

pub struct Access {
    pub address: SocketAddr,
    /// The user and the password.
    pub login: Option<[String; 2]>,
}

impl Access {
    pub fn new(address: &str, args: &RtspArgs) -> Result<Self> {
        let bare_port = address.parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
        let socket = bare_port.or_else(|| address.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6));
        let address = socket.context("--rtsp takes a port or an address and a port, as in 8554 or 0.0.0.0:8554")?;
        let password = match &args.password_file {
            Some(path) => {
                Some(read_password(path).with_context(|| format!("cannot use the password file {}", path.display()))?)
            }
            None => std::env::var_os(PASSWORD_VARIABLE).map(|password| password.to_string_lossy().into()),
        };
        let login = match (args.user.clone(), password) {
            (None, None) => None,
            _ if args.open => bail!("--rtsp-open lets anyone watch, but a user or a password is set too; remove one"),
            (Some(user), Some(password)) => Some([user, password]),
            (None, Some(_)) => bail!("the RTSP password needs a user; give --rtsp-user"),
            (Some(_), None) => {
                bail!("the RTSP user needs a password; give --rtsp-password-file or {PASSWORD_VARIABLE}")
            }
        };
        ensure!(
            login.iter().flatten().all(|text| !text.is_empty() && !text.contains(char::is_control)),
            "the RTSP user and password must each be one line of text, and not empty"
        );
        ensure!(
            login.is_some() || args.open || address.ip().is_loopback(),
            "other machines can reach {address}; give --rtsp-user with --rtsp-password-file or {PASSWORD_VARIABLE}, \
             or --rtsp-open to let anyone watch"
        );
        Ok(Self { address, login })
    }
}

/// Editors add a byte-order mark and line ends. Spaces belong to the password.
fn read_password(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_FILE_BYTES).read_to_end(&mut bytes)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed && (bytes.len() as u64) < MOST_FILE_BYTES, "it must hold only the password, as UTF-8 text");
    Ok(text.trim_end_matches(['\r', '\n']).into())
}
