//! A small sled-agent whose consumers are all on leases.
//!
//! With no arguments it expunges a busy disk and tells the story. `serve` puts
//! it behind HTTP. See `docs/reference-agent.md`.
//!
//! `consumers` shows how to use disks. `agent`, `adoption` and `reconciler` show
//! how to own the registry. `os` stands in for illumos, and is not for copying.

mod adoption;
mod agent;
mod config;
mod consumers;
mod datasets;
mod deadline;
mod error;
mod http;
mod json;
mod os;
mod reconciler;
mod scenario;

use std::net::SocketAddr;
use std::process::ExitCode;

use camino::Utf8PathBuf;
use clap::{Parser, Subcommand};
use dropshot::{ConfigLogging, ConfigLoggingLevel};

use crate::agent::Agent;
use crate::os::Storage;

/// A reference sled-agent. With no command, it runs a scenario and exits.
#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the agent's API, and print its address.
    Serve {
        /// The directory that holds the disks. It is created if need be.
        #[arg(long, value_name = "DIR")]
        root: Utf8PathBuf,
        /// A loopback address. Port 0 takes any free port.
        #[arg(long, value_name = "127.0.0.1:PORT", value_parser = loopback)]
        listen: SocketAddr,
        /// Use real pools, each on the device that DIR/devices/SERIAL links to.
        /// Implies --export. Needs root, on Linux.
        #[arg(long)]
        zfs: bool,
        /// Export each pool once it is relinquished.
        #[arg(long)]
        export: bool,
        /// Exit when standard input closes, so as not to outlive a test.
        #[arg(long)]
        exit_with_stdin: bool,
    },
    /// Be the process that stands in for a zone.
    #[command(hide = true)]
    Zone { root: Utf8PathBuf, name: String },
}

fn loopback(text: &str) -> anyhow::Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    anyhow::ensure!(
        address.ip().is_loopback(),
        "the API has no authentication, so it listens on loopback only"
    );
    Ok(address)
}

fn main() -> ExitCode {
    let Err(error) = run(Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        None => scenario::run(),
        Some(Command::Serve { root, listen, zfs, export, exit_with_stdin }) => {
            if exit_with_stdin {
                std::thread::spawn(|| {
                    std::io::stdin().lines().map_while(Result::ok).count();
                    std::process::exit(0);
                });
            }
            let level = ConfigLoggingLevel::Info;
            let log = ConfigLogging::StderrTerminal { level };
            let log = log.to_logger("sled-agent")?;
            tokio::runtime::Runtime::new()?.block_on(async {
                let storage =
                    if zfs { Storage::Zfs } else { Storage::Directories };
                let agent = Agent::start(&log, &root, storage, zfs || export);
                http::serve(&log, agent.await?, listen).await
            })
        }
        Some(Command::Zone { root, name }) => Ok(os::run_zone(&root, &name)?),
    }
}
