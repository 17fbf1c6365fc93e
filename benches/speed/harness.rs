//! Times contenders in turn, so that drift in the machine affects each alike.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

/// A row has up to `MAX_ROUNDS`, and stops early once it has had both its
/// `MIN_ROUNDS` and its time.
const MIN_ROUNDS: usize = 5;
const MAX_ROUNDS: usize = 31;
const ROW_TIME: Duration = Duration::from_secs(5);

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().unwrap());

/// A name, and work that repeats itself the given number of times.
pub type Contender<'a> = (&'a str, &'a dyn Fn(u32));

/// How many times as fast as each other contender the first is, unless the row
/// was not selected.
pub type Ratios = Option<Vec<f64>>;

/// A contender that runs in a task, as sled-agent's consumers do.
macro_rules! task {
    ($name:literal, $work:expr) => {
        ($name, &move |times| {
            let runtime = &$crate::harness::RUNTIME;
            let task = runtime.spawn(async move {
                for _ in 0..times {
                    std::hint::black_box(&$work);
                }
                std::io::Result::Ok(())
            });
            runtime.block_on(task).unwrap().unwrap();
        })
    };
}

/// A contender that runs on the calling thread.
macro_rules! here {
    ($name:literal, $work:expr) => {
        ($name, &|times| {
            let mut repeats = 0..times;
            let done = repeats.try_for_each(|_| {
                std::hint::black_box(&$work);
                std::io::Result::Ok(())
            });
            done.unwrap();
        })
    };
}

pub fn is_selected(name: &str) -> bool {
    let args = std::env::args().skip(1);
    let filters: Vec<_> = args.filter(|arg| !arg.starts_with('-')).collect();
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

pub fn row(name: &str, times: u32, contenders: &[Contender<'_>]) -> Ratios {
    row_with_reset(name, times, &|| (), contenders)
}

/// Prints each contender's median wall and CPU time, and the ratios.
pub fn row_with_reset(
    name: &str,
    times: u32,
    reset: &dyn Fn(),
    contenders: &[Contender<'_>],
) -> Ratios {
    if !is_selected(name) {
        return None;
    }
    let mut samples = vec![(Vec::new(), Vec::new()); contenders.len()];
    let start = Instant::now();
    for round in 0..MAX_ROUNDS {
        if round >= MIN_ROUNDS && start.elapsed() > ROW_TIME {
            break;
        }
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            reset();
            let (wall, cpu) = (Instant::now(), cpu_time());
            (contenders[index].1)(times);
            samples[index].0.push(wall.elapsed() / times);
            samples[index].1.push((cpu_time() - cpu) / times);
        }
    }
    let medians: Vec<_> = samples
        .into_iter()
        .map(|(wall, cpu)| (median(wall), median(cpu)))
        .collect();
    let ratio = |wall: Duration| wall.div_duration_f64(medians[0].0);
    print!("| {name} |");
    for (index, ((label, _), (wall, cpu))) in
        contenders.iter().zip(&medians).enumerate()
    {
        print!(" {label} {wall:.1?} (CPU {cpu:.1?})");
        if index > 0 {
            print!(" {:.2}x", ratio(*wall));
        }
        print!(" |");
    }
    println!();
    Some(medians[1..].iter().map(|(wall, _)| ratio(*wall)).collect())
}

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

/// The benchmarks run only on Linux. Elsewhere they need only compile.
fn cpu_time() -> Duration {
    cfg_select! {
        target_os = "linux" => {
            use rustix::time::{ClockId, clock_gettime};
            clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
        }
        _ => Duration::ZERO,
    }
}
