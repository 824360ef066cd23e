//! The allocator's life on a login node: find the pool, take the seat, and step until told to stop.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use nix::unistd::gethostname;
use spillway_control::allocator::{Allocator, AllocatorOptions, Next};
use spillway_control::store::typed;
use spillway_engine::basics::text::{digest, quote};
use spillway_engine::basics::time::SECOND;
use spillway_engine::model::allocator::{AllocatorOrders, Request};
use spillway_engine::table::key::Key;
use spillway_store::DynamoStore;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tracing_subscriber::EnvFilter;

use super::Args;
use crate::cluster::{Site, reach};

/// The scaler writes a pool's orders in its first pass after the push.
const ORDERS_PATIENCE: Duration = SECOND.saturating_mul(10);

pub async fn allocate(args: Args) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,spillway=info"));
    tracing_subscriber::fmt().with_target(false).with_env_filter(filter).with_writer(std::io::stderr).init();
    let aws = spillway_aws::load().await;
    let (deployment, pool, state_dir) = args.resolve_allocator(&aws)?;
    let store = DynamoStore::new(&aws, &deployment);
    let request = find_request(&store, &deployment, &pool).await?;
    Site::check_programs(request.scheduler)?;
    let site = Site::open(&aws, &deployment, &pool, &state_dir)?;
    if args.is_dry_run() {
        let (script, verdict) = site.dry_run(&request).await.map_err(anyhow::Error::msg)?;
        std::io::stdout().write_all(script.as_bytes())?;
        eprintln!("the scheduler accepts it: {}", verdict.map_err(|said| anyhow!("this job would not run: {said}"))?);
        return Ok(());
    }

    let host = gethostname()?.to_string_lossy().into_owned();
    let (_lock, seat) = take_seat(site.root(), &host).await?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        deployment,
        pool,
        "jobs' files are in {}",
        site.root().display()
    );
    let session = format!("{:032x}", fastrand::u128(..));
    run(Allocator::new(AllocatorOptions { deployment, pool, session, host, seat }), &store, &site).await
}

async fn find_request(store: &DynamoStore, deployment: &str, pool: &str) -> anyhow::Result<Request> {
    let began = Instant::now();
    loop {
        let found = reach(store, &Key::allocator_orders(pool), "export it before you start the allocator").await?;
        match found.and_then(typed::<AllocatorOrders>) {
            Some(orders) => return Ok(orders.value.request),
            None if began.elapsed() < ORDERS_PATIENCE => sleep(SECOND).await,
            None => bail!(
                "deployment {deployment} has no cluster pool {}; give the pool a `scheduler` in spillway.toml, and \
                 run `spillway config push`",
                quote(pool)
            ),
        }
    }
}

/// Waits for any allocator on this machine. The lock is named by the host, as a shared folder's may be seen by one only.
async fn take_seat(root: &Path, host: &str) -> anyhow::Result<(File, String)> {
    let path = root.join(format!("lock.{host}"));
    let lock = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    let mut has_said = false;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok((lock, digest(path.as_os_str().as_encoded_bytes()))),
            // Some cluster file systems have no locks. The report still keeps two allocators apart.
            Err(TryLockError::Error(_)) => return Ok((lock, String::new())),
            Err(TryLockError::WouldBlock) if has_said => sleep(SECOND).await,
            Err(TryLockError::WouldBlock) => {
                tracing::info!("another allocator is at work on {host}; this one stands by");
                has_said = true;
            }
        }
    }
}

/// A signal waits for the step, which may be in the middle of a submit. Only a second Ctrl-C does not.
async fn run(mut allocator: Allocator, store: &DynamoStore, site: &Site) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let started = Instant::now();
    let clock = || started.elapsed();
    let mut is_leaving = false;
    loop {
        let was_leaving = is_leaving;
        {
            let mut round = pin!(async {
                let Next::After(pause) = allocator.step(store, site, &clock).await else { return false };
                sleep(pause).await;
                true
            });
            loop {
                tokio::select! {
                    goes_on = &mut round => if goes_on { break } else {
                        tracing::info!("{}", if is_leaving { "stopped" } else { "the pool has left the config" });
                        return Ok(());
                    },
                    _ = terminate.recv() => is_leaving = true,
                    _ = interrupt.recv() => if std::mem::replace(&mut is_leaving, true) {
                        bail!("interrupted twice; the next allocator takes up the queued jobs");
                    },
                }
            }
        }
        if is_leaving && !was_leaving {
            tracing::info!("stopping: queued jobs are withdrawn, and running ones go on");
            allocator.leave();
        }
    }
}
