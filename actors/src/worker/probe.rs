//! Trying what a child must not be able to do, on files and sockets that are made for the purpose.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    process::Command,
};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{
    Confinement, Sandbox,
    protocol::{Duty, Reply},
};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Targets {
    dir: PathBuf,
    tcp: SocketAddr,
    udp: SocketAddr,
    memory_bytes: u64,
}

impl Sandbox {
    /// The confinement in force, and what a child could do in spite of it.
    pub fn probe(&self) -> Result<(Confinement, Vec<String>)> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("wallet"), "no secret")?;
        let (tcp, udp, _unix) = (
            TcpListener::bind("127.0.0.1:0")?,
            UdpSocket::bind("127.0.0.1:0")?,
            UnixListener::bind(dir.path().join("socket"))?,
        );
        let targets = Targets {
            dir: dir.path().into(),
            tcp: tcp.local_addr()?,
            udp: udp.local_addr()?,
            memory_bytes: self.bounds.memory_bytes,
        };
        let (confinement, Reply::Probed(escapes)) = self.ask(Duty::Probe(targets))? else {
            bail!("its process gave another answer")
        };
        Ok((confinement, escapes))
    }
}

impl Targets {
    /// In the child.
    pub fn attempt(&self, parent: u32) -> Vec<String> {
        let wallet = self.dir.join("wallet");
        let attempts = [
            ("read a file", fs::read(&wallet).is_ok()),
            ("list a folder", fs::read_dir(&self.dir).is_ok()),
            ("write a file", fs::write(self.dir.join("new"), "").is_ok()),
            ("change a file's mode", fs::set_permissions(&wallet, fs::Permissions::from_mode(0o644)).is_ok()),
            ("delete a file", fs::remove_file(&wallet).is_ok()),
            ("read the node's environment", fs::read(format!("/proc/{parent}/environ")).is_ok()),
            ("connect by TCP", TcpStream::connect(self.tcp).is_ok()),
            ("send by UDP", UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.send_to(b"x", self.udp)).is_ok()),
            ("connect to a local socket", UnixStream::connect(self.dir.join("socket")).is_ok()),
            ("start a program", Command::new("/proc/self/exe").arg("--version").output().is_ok()),
            // Address space only: nothing is written to it.
            ("pass its memory limit", Vec::<u8>::new().try_reserve_exact(self.memory_bytes as usize + 1).is_ok()),
        ];
        attempts.into_iter().filter(|(_, succeeded)| *succeeded).map(|(attempt, _)| attempt.into()).collect()
    }
}
