//! Runs tasks on one thread and a virtual clock. Time jumps to the next timer, and ties keep their order, so a seed
//! always gives the same run. Killing a task drops it wherever it waits, as a crash would.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use spillway_engine::basics::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId(usize);

/// What tasks may do: read the time, sleep, start and kill.
#[derive(Clone, Default)]
pub struct Runtime(Arc<Shared>);

#[derive(Default)]
struct Shared {
    now: AtomicU64,
    queues: Mutex<Queues>,
}

#[derive(Default)]
struct Queues {
    timers: BTreeMap<(Time, u64), Waker>,
    timers_set: u64,
    orders: VecDeque<Order>,
    spawned: usize,
}

enum Order {
    Spawn(TaskId, BoxFuture<'static, ()>),
    Poll(TaskId),
    Kill(TaskId),
}

struct TaskWaker(Runtime, TaskId);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.0.queues().orders.push_back(Order::Poll(self.1));
    }
}

impl Runtime {
    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.0.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Time {
        Time(self.0.now.load(Relaxed))
    }

    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(TaskId) -> F) -> TaskId {
        let id = {
            let mut queues = self.queues();
            queues.spawned += 1;
            TaskId(queues.spawned)
        };
        let task = Box::pin(task(id));
        self.queues().orders.push_back(Order::Spawn(id, task));
        id
    }

    /// The task takes no further step.
    pub fn kill(&self, id: TaskId) {
        self.queues().orders.push_front(Order::Kill(id));
    }

    pub async fn sleep(&self, duration: Duration) {
        let (until, mut set) = (self.now() + duration.max(Duration::from_millis(1)), false);
        poll_fn(|context| {
            if self.now() >= until {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut set, true) {
                let mut queues = self.queues();
                queues.timers_set += 1;
                let place = (until, queues.timers_set);
                queues.timers.insert(place, context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }
}

pub struct Executor {
    pub runtime: Runtime,
    /// By id. A task that is killed before it starts leaves `None`, and then never does.
    tasks: BTreeMap<TaskId, Option<(BoxFuture<'static, ()>, Waker)>>,
    started: usize,
}

impl Executor {
    pub fn starting_at(now: Time) -> Executor {
        let runtime = Runtime::default();
        runtime.0.now.store(now.0, Relaxed);
        Executor { runtime, tasks: BTreeMap::new(), started: 0 }
    }

    pub fn run_until(&mut self, end: Time) {
        loop {
            let mut queues = self.runtime.queues();
            if let Some(order) = queues.orders.pop_front() {
                drop(queues);
                self.perform(order);
                continue;
            }
            let Some(timer) = queues.timers.first_entry().filter(|timer| timer.key().0 <= end) else { break };
            let ((at, _), waker) = timer.remove_entry();
            drop(queues);
            self.runtime.0.now.store(at.0, Relaxed);
            waker.wake();
        }
        self.runtime.0.now.fetch_max(end.0, Relaxed);
    }

    fn perform(&mut self, order: Order) {
        let id = match order {
            Order::Spawn(id, task) => {
                self.started = id.0;
                if self.tasks.remove(&id).is_none() {
                    self.tasks.insert(id, Some((task, Arc::new(TaskWaker(self.runtime.clone(), id)).into())));
                }
                id
            }
            Order::Poll(id) => id,
            Order::Kill(id) if id.0 > self.started => return drop(self.tasks.insert(id, None)),
            Order::Kill(id) => return drop(self.tasks.remove(&id)),
        };
        if let Some(Some((task, waker))) = self.tasks.get_mut(&id)
            && task.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
        {
            self.tasks.remove(&id);
        }
    }
}

impl Drop for Executor {
    /// Timers and orders hold the runtime that holds them.
    fn drop(&mut self) {
        self.tasks.clear();
        let queues = std::mem::take(&mut *self.runtime.queues());
        drop(queues);
    }
}
