//! The agent's life: join, step until there is a reason to go, and tidy up.

use std::time::{Duration, Instant};

use anyhow::bail;
use spillway_control::agent::{Agent, Departure, Host, Next};
use spillway_store::DynamoStore;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::allocate::allocate;
use super::allocation::Allocation;
use super::{Args, LinuxHost};
use crate::machine::Spot;

/// A batch system may send SIGTERM twice, so only a second Ctrl-C cuts the trials' grace short.
pub async fn serve(args: Args) -> anyhow::Result<()> {
    if args.is_allocator() {
        return allocate(args).await;
    }
    let started = Instant::now();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let aws = spillway_aws::load().await;
    let spot = args.is_on_ec2().then(Spot::new);
    let job_folder = args.job_folder();
    let (mut options, settings) = args.resolve(&aws)?;
    let (aws, _allocation) = match job_folder {
        Some(folder) => Allocation::enter(folder, aws, &settings).await.map(|(aws, entered)| (aws, Some(entered)))?,
        None => (aws, None),
    };
    let deployment = settings.deployment.clone();
    let mut host = LinuxHost::open(settings, &aws).await?;
    host.take_over_logging();
    let store = DynamoStore::new(host.aws(), &deployment);
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        deployment,
        pool = options.pool,
        mailbox = options.mailbox,
        session = options.session,
        "joining: {}",
        host.describe()
    );

    // A scheduler's clock has been running all along.
    options.time_limit = options.time_limit.map(|limit| limit.saturating_sub(started.elapsed()));
    let mut agent = Agent::new(options);
    let mut reclaimed = Box::pin(async {
        match spot {
            Some(spot) => spot.interruption().await,
            None => std::future::pending().await,
        }
    });
    let (mut warned, mut interrupted) = (false, false);
    let departure = loop {
        let round = async {
            match agent.step(&store, &mut host, started.elapsed()).await {
                Next::Exit(departure) => Some(departure),
                Next::After(pause) => tokio::select! {
                    () = sleep(pause) => None,
                    () = host.news() => None,
                },
            }
        };
        let cause = tokio::select! {
            exit = round => match exit {
                Some(departure) => break departure,
                None => continue,
            },
            _ = terminate.recv() => Departure::Signalled,
            _ = interrupt.recv() => {
                if std::mem::replace(&mut interrupted, true) {
                    bail!("interrupted twice; the trials are being killed");
                }
                Departure::Signalled
            }
            () = &mut reclaimed, if !warned => {
                warned = true;
                Departure::Interrupted
            }
        };
        tracing::info!("leaving: {cause}");
        agent.leave(cause);
    };

    tracing::info!("left: {departure}");
    let _ = timeout(Duration::from_secs(15), host.close()).await;
    match departure {
        Departure::Refused(_) | Departure::Displaced => Err(departure.into()),
        _ => Ok(()),
    }
}
