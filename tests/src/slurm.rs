//! A real Slurm of a test's own, with one node, run by the test's user on loopback.
//!
//! `SLURM_ROOT` names the folder that `.ci/unpack-slurm.sh` filled. CPUs and GPUs are counted, and not enforced.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::{Daemon, LoginNode, wait_until};

/// Partition `batch` is the default, and allows an hour. Jobs of `urgent` pre-empt its jobs.
pub struct Slurm {
    /// In the order in which they are killed.
    daemons: Vec<Daemon>,
    root: PathBuf,
    libraries: String,
    pub login: LoginNode,
}

impl Slurm {
    pub fn start(cpus: u32) -> Slurm {
        let root = PathBuf::from(std::env::var("SLURM_ROOT").expect("run `make test-cluster`, which unpacks Slurm"));
        let lib = format!("{}/usr/lib/{}-linux-gnu", root.display(), std::env::consts::ARCH);
        let libraries = format!("{lib}:{lib}/slurm-wlm");
        let mut slurm = Slurm { daemons: Vec::new(), root, libraries, login: LoginNode::empty() };
        slurm.configure(cpus, &lib);

        let in_site = |flag: &str, file: &str| format!("--{flag}={}", slurm.login.path(file).display());
        let files = [("socket", "munge"), ("key-file", "key"), ("pid-file", "munged.pid"), ("seed-file", "seed")];
        let munge = files.map(|(flag, file)| in_site(flag, file));
        slurm.start_daemon(
            &lib,
            "munged",
            &[&["--foreground", "--force"][..], &munge.each_ref().map(|it| &**it)].concat(),
        );
        wait_until("munged to listen", || slurm.login.path("munge").exists());
        slurm.start_daemon(&lib, "slurmctld", &["-D"]);
        let steps = slurm.root.join("usr/sbin/slurmstepd");
        slurm.start_daemon(&lib, "slurmd", &["-D", "-N", "node1", "-d", steps.to_str().unwrap()]);
        wait_until("the node to be idle", || {
            let has_ended = slurm.daemons.iter_mut().any(|daemon| daemon.0.try_wait().unwrap().is_some());
            assert!(!has_ended, "Slurm did not start:\n{}", slurm.log());
            slurm.try_run("sinfo", &["--noheader", "--format=%t"]).is_some_and(|state| state == "idle")
        });
        slurm
    }

    fn configure(&mut self, cpus: u32, lib: &str) {
        let login = &mut self.login;
        let (site, user) = (login.path(""), User::from_uid(Uid::current()).unwrap().unwrap().name);
        let site = site.display();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let config = format!(
            "ClusterName=test
            SlurmctldHost=localhost(127.0.0.1)
            SlurmctldPort={controller}
            SlurmdPort={node}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            SlurmUser={user}
            SlurmdUser={user}
            AuthInfo=socket={site}munge
            PluginDir={lib}/slurm-wlm
            StateSaveLocation={site}
            SlurmdSpoolDir={site}spool
            SlurmctldPidFile={site}controller.pid
            SlurmdPidFile={site}node.pid
            SlurmdLogFile={site}steps.log
            MailProg=/bin/true
            ProctrackType=proctrack/linuxproc
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            PreemptType=preempt/partition_prio
            PreemptMode=CANCEL
            MessageTimeout=5
            MinJobAge=3600
            GresTypes=gpu
            NodeName=node1 NodeAddr=127.0.0.1 NodeHostname=localhost CPUs={cpus} RealMemory=16384 Gres=gpu:2
            PartitionName=batch Nodes=node1 MaxTime=60 Default=YES
            PartitionName=urgent Nodes=node1 PriorityTier=2\n"
        );
        fs::write(login.path("slurm.conf"), config).unwrap();
        // Slurm takes any device for a GPU.
        symlink("/dev/full", login.path("card0")).unwrap();
        symlink("/dev/zero", login.path("card1")).unwrap();
        fs::write(login.path("gres.conf"), format!("Name=gpu File={site}card[0-1]\n")).unwrap();
        fs::write(login.path("key"), Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(64))).unwrap();
        fs::set_permissions(login.path("key"), fs::Permissions::from_mode(0o600)).unwrap();

        login.env.insert("SLURM_CONF".to_owned(), format!("{site}slurm.conf"));
        for name in ["sbatch", "squeue", "scancel", "sinfo"] {
            let program = self.root.join("usr/bin").join(name);
            login.install(name, &format!("env LD_LIBRARY_PATH={} {}", self.libraries, program.display()));
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.root.join("usr").join(program));
        command.env_clear().envs(&self.login.env).env("LD_LIBRARY_PATH", &self.libraries);
        command.current_dir(self.login.path("")).stdin(Stdio::null());
        command
    }

    /// Slurm listens at the address of its host's name, so it is told that this is `localhost`.
    fn start_daemon(&mut self, lib: &str, name: &str, args: &[&str]) {
        let mut command = self.command(&format!("sbin/{name}"));
        command.env("LD_PRELOAD", format!("{lib}/libnss_wrapper.so")).env("NSS_WRAPPER_HOSTNAME", "localhost");
        let daemon = Daemon::spawn(command.args(args).process_group(0), &self.login.path("slurm.log"));
        self.daemons.insert(0, daemon);
    }

    fn log(&self) -> String {
        fs::read_to_string(self.login.path("slurm.log")).unwrap_or_default()
    }

    fn try_run(&self, program: &str, args: &[&str]) -> Option<String> {
        let output = self.command(&format!("bin/{program}")).args(args).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Runs one of Slurm's commands, which must succeed. It is not noted as a call.
    #[track_caller]
    pub fn run(&self, program: &str, args: &[&str]) -> String {
        self.try_run(program, args).unwrap_or_else(|| panic!("{program} {args:?} failed"))
    }

    /// The ids of the jobs in these states, such as `PENDING,RUNNING`, whose name begins so.
    pub fn jobs(&self, states: &str, prefix: &str) -> Vec<String> {
        let listed = self.run("squeue", &["--noheader", "--format=%i %j", "--sort=i", "--states", states]);
        let jobs = listed.lines().filter_map(|line| line.split_once(' '));
        jobs.filter(|(_, name)| name.starts_with(prefix)).map(|(id, _)| id.to_owned()).collect()
    }

    /// From the next `sbatch` on, the controller takes connections and answers none.
    pub fn hang_at_next_submit(&self) {
        self.login.before_next("sbatch", &format!("kill -STOP {}", self.daemons[1].0.id()));
    }

    pub fn wake_controller(&mut self) {
        self.daemons[1].signal(Signal::SIGCONT);
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        if self.daemons.len() == 3 {
            self.wake_controller();
        }
        // Jobs would outlive the daemons.
        let began = Instant::now();
        while self.try_run("squeue", &["--noheader"]).is_some_and(|jobs| !jobs.is_empty())
            && began.elapsed() < Duration::from_secs(45)
        {
            self.try_run("scancel", &["--me"]);
            std::thread::sleep(Duration::from_millis(300));
        }
    }
}
