//! One simulated Redis, and each process's wire to it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{BoxStream, StreamExt};
use herdgate::store::{Command, Reply, Store, StoreContext, StoreError};
use herdgate::{Bytes, RedisState};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use crate::database::{Call, Data};
use crate::dice::Dice;
use crate::scripting;

/// Redis's clock at the start of a history.
const START_MICROS: u64 = 1_800_000_000_000_000;

pub struct Server {
    pub data: Data,
    pub is_full: bool,
    /// The longest that a command has waited for the ones before it.
    pub longest_queueing: Duration,
    /// Commands wait here, since the server takes time for each.
    queue: mpsc::UnboundedSender<Delivery>,
    started: Instant,
    commands: u64,
    wires: Vec<Wire>,
}

pub type SharedServer = Arc<Mutex<Server>>;

impl Server {
    pub fn new(dice: &Dice, longest_work: Duration) -> SharedServer {
        let ((queue, mut queued), dice) = (mpsc::unbounded_channel::<Delivery>(), dice.clone());
        tokio::spawn(async move {
            while let Some(execute) = queued.recv().await {
                execute();
                if !longest_work.is_zero() {
                    sleep(dice.up_to(longest_work)).await;
                }
            }
        });
        Arc::new(Mutex::new(Self {
            data: Data::default(),
            is_full: false,
            longest_queueing: Duration::ZERO,
            queue,
            started: Instant::now(),
            commands: 0,
            wires: Vec::new(),
        }))
    }

    /// Breaks the cycle between the server and its wires.
    pub fn shut_down(&mut self) {
        self.wires.clear();
    }

    fn execute(&mut self, command: &Command, sender: &str) -> Result<Reply, StoreError> {
        // Virtual time moves in milliseconds, but no two scripts run in the same microsecond.
        self.commands += 1;
        let now_micros = START_MICROS + self.started.elapsed().as_micros() as u64 + self.commands;
        let mut call = Call { data: &mut self.data, now_micros, refuses_growth: self.is_full, published: Vec::new() };
        let reply = match command.script {
            Some(script) => scripting::run(script, command, sender, &mut call),
            None => {
                let words = [b"HMGET", command.key()].into_iter().chain(command.arguments());
                let values = call.command(&words.map(Vec::from).collect::<Vec<_>>()).unwrap();
                Reply::Array(vec![Reply::Int(now_micros as i64), values])
            }
        };
        for (channel, message) in call.published {
            self.wires.iter().for_each(|wire| wire.publish(&channel, &message));
        }
        let Reply::BulkString(words) = reply else { return Ok(reply) };
        let words = String::from_utf8(words).unwrap();
        assert!(words.contains("OOM"), "a script failed: {words}");
        Err(StoreError::Refused(words))
    }
}

type Delivery = Box<dyn FnOnce() + Send>;

/// What a process sees of Redis.
#[derive(Clone)]
pub struct Wire {
    server: SharedServer,
    dice: Dice,
    longest_delay: Duration,
    state: Arc<Mutex<State>>,
    /// To Redis, from it, and the bus: each keeps its own order.
    pipes: Vec<mpsc::UnboundedSender<(Instant, Delivery)>>,
}

#[derive(Default)]
struct State {
    context: Option<StoreContext>,
    /// Nothing gets through, though the breaker may not have noticed yet.
    is_cut: bool,
    breaker_is_open: bool,
    held_until: Option<Instant>,
    commands: u64,
    unanswered: BTreeMap<u64, oneshot::Sender<Result<Reply, StoreError>>>,
    /// Sent into a cut wire, and perhaps still on their way.
    swallowed: Vec<Command>,
    subscription: Option<Subscription>,
}

struct Subscription {
    channels: Vec<String>,
    messages: mpsc::UnboundedSender<Vec<u8>>,
    is_silent: bool,
}

impl Wire {
    pub fn new(server: &SharedServer, dice: &Dice, longest_delay: Duration) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let pipe = |_| {
            let (pipe, mut queue) = mpsc::unbounded_channel::<(Instant, Delivery)>();
            let state = state.clone();
            tokio::spawn(async move {
                while let Some((due, deliver)) = queue.recv().await {
                    sleep_until(due).await;
                    let held_until = state.lock().unwrap().held_until;
                    sleep_until(held_until.unwrap_or(due)).await;
                    deliver();
                }
            });
            pipe
        };
        let wire = Self {
            server: server.clone(),
            dice: dice.clone(),
            longest_delay,
            pipes: (0..3).map(pipe).collect(),
            state,
        };
        server.lock().unwrap().wires.push(wire.clone());
        wire
    }

    pub fn plug_in(&self, context: StoreContext) -> Arc<dyn Store> {
        self.state().context = Some(context);
        Arc::new(self.clone())
    }

    /// Holds all traffic without opening the breaker, as when the process is stopped.
    pub fn hold(&self, duration: Duration) {
        self.state().held_until = Some(Instant::now() + duration);
    }

    /// The subscription loses every message from now on, and gives no sign of it.
    pub fn silence_bus(&self) {
        self.state().subscription.iter_mut().for_each(|subscription| subscription.is_silent = true);
    }

    pub fn drop_bus(&self) {
        self.state().subscription = None;
    }

    pub fn cut(&self) {
        self.state().is_cut = true;
        self.silence_bus();
    }

    /// The process notices that its connection is gone.
    pub fn open_breaker(&self) {
        let mut state = self.state();
        state.breaker_is_open = true;
        state.unanswered.clear();
        let context = state.context.clone();
        drop(state);
        context.inspect(|context| (context.on_break)());
    }

    /// Returns what was swallowed, for [`arrive_late`](Self::arrive_late).
    pub fn mend(&self) -> Vec<Command> {
        let mut state = self.state();
        (state.is_cut, state.breaker_is_open) = (false, false);
        std::mem::take(&mut state.swallowed)
    }

    pub fn arrive_late(&self, commands: &[Command]) {
        commands.iter().for_each(|command| drop(self.execute(command)));
    }

    fn execute(&self, command: &Command) -> Result<Reply, StoreError> {
        let sender = self.state().context.as_ref().unwrap().sender.clone();
        self.server.lock().unwrap().execute(command, &sender)
    }

    fn publish(&self, channel: &[u8], message: &[u8]) {
        let listens = |subscription: &&Subscription| {
            !subscription.is_silent && subscription.channels.iter().any(|own| own.as_bytes() == channel)
        };
        if let Some(subscription) = self.state().subscription.as_ref().filter(listens) {
            let (messages, message) = (subscription.messages.clone(), message.to_vec());
            self.after_delay(2, move |_| drop(messages.send(message)));
        }
    }

    fn when_server_is_free(&self, execute: impl FnOnce(Self) + Send + 'static) {
        self.after_delay(0, |wire| {
            let (arrived, queue) = (Instant::now(), wire.server.lock().unwrap().queue.clone());
            let _ = queue.send(Box::new(move || {
                let mut server = wire.server.lock().unwrap();
                server.longest_queueing = server.longest_queueing.max(arrived.elapsed());
                drop(server);
                execute(wire);
            }));
        });
    }

    fn after_delay(&self, pipe: usize, deliver: impl FnOnce(Self) + Send + 'static) {
        let wire = self.clone();
        let _ =
            self.pipes[pipe].send((Instant::now() + self.dice.up_to(self.longest_delay), Box::new(|| deliver(wire))));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Store for Wire {
    fn run(&self, command: Command, answer: oneshot::Sender<Result<Reply, StoreError>>) {
        let mut state = self.state();
        if state.breaker_is_open {
            return drop(answer.send(Err(StoreError::Unreachable)));
        }
        state.commands += 1;
        let number = state.commands;
        state.unanswered.insert(number, answer);
        self.when_server_is_free(move |wire| {
            let is_lost = {
                let state = wire.state();
                state.is_cut || !state.unanswered.contains_key(&number)
            };
            if is_lost {
                return wire.state().swallowed.push(command);
            }
            let reply = wire.execute(&command);
            wire.after_delay(1, move |wire| {
                let mut state = wire.state();
                if !state.is_cut
                    && let Some(answer) = state.unanswered.remove(&number)
                {
                    let _ = answer.send(reply);
                }
            });
        });
    }

    fn subscribe(
        &self,
        _: Bytes,
        channels: Vec<String>,
    ) -> BoxFuture<'static, Result<BoxStream<'static, Vec<u8>>, StoreError>> {
        let wire = self.clone();
        async move {
            sleep(wire.dice.up_to(2 * wire.longest_delay)).await;
            let mut state = wire.state();
            if state.is_cut {
                return Err(StoreError::Unreachable);
            }
            let (messages, mut received) = mpsc::unbounded_channel();
            state.subscription = Some(Subscription { channels, messages, is_silent: false });
            Ok(futures_util::stream::poll_fn(move |context| received.poll_recv(context)).boxed())
        }
        .boxed()
    }

    fn is_reachable(&self, _: &[u8]) -> bool {
        !self.state().breaker_is_open
    }

    fn condition(&self) -> (RedisState, Option<String>) {
        (if self.is_reachable(&[]) { RedisState::Up } else { RedisState::Down }, None)
    }

    fn close(&self) {
        self.drop_bus();
        self.state().breaker_is_open = true;
        let unanswered = std::mem::take(&mut self.state().unanswered);
        drop(unanswered);
    }
}
