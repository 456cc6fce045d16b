//! What a case is, and how it is kept from disturbing the others.
//!
//! The type of a case's argument says what it has to itself. Only this file can make the two wider ones, and whatever
//! reaches beyond a stream asks for one, so a case that would disturb its neighbours does not compile. The library's
//! own switches are the exception: a case that shares its process fails if it leaves one changed.
//!
//! | Argument    | It has                               | For                                                    |
//! |-------------|--------------------------------------|--------------------------------------------------------|
//! | `&Backend`  | A non-blocking stream                |                                                        |
//! | `&Alone`    | A child process, and so a context    | Graph capture, driver calls, switches, signals, faults |
//! | `&WholeGpu` | That, while no other GPU case runs   | Measuring the GPU's free memory                        |

use super::Backend;
use mixprec::*;
use std::env;
use std::ops::Deref;
use std::process::Command;
use std::sync::{LazyLock, RwLock};

/// Names the one test that a child process runs.
const CHILD: &str = "MIXPREC_CHILD";

/// Held by each GPU case until its stream and buffers, or its child process, are gone.
static GPU: RwLock<()> = RwLock::new(());

/// A back end in a process that runs no other case.
pub struct Alone(Backend);

/// The same, on a GPU that no other case is using.
pub struct WholeGpu(Alone);

impl Deref for Alone {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.0
    }
}

impl Deref for WholeGpu {
    type Target = Alone;

    fn deref(&self) -> &Alone {
        &self.0
    }
}

#[derive(Clone, Copy)]
pub enum Body {
    Shared(fn(&Backend)),
    Alone(fn(&Alone)),
    WholeGpu(fn(&WholeGpu)),
}

/// A type that a case can take.
pub trait Fixture {
    const BODY: fn(fn(&Self)) -> Body;
}

impl Fixture for Backend {
    const BODY: fn(fn(&Self)) -> Body = Body::Shared;
}

impl Fixture for Alone {
    const BODY: fn(fn(&Self)) -> Body = Body::Alone;
}

impl Fixture for WholeGpu {
    const BODY: fn(fn(&Self)) -> Body = Body::WholeGpu;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    Cpu,
    Gpu,
}

#[derive(Clone, Copy)]
pub struct Case {
    /// As in `family::case`.
    name: &'static str,
    body: Body,
    pub sides: &'static [Side],
    /// Too large for a memory checker.
    pub heavy: bool,
}

/// Lists a family's cases, each optionally marked, as in `name: gpu heavy`.
macro_rules! cases {
    ($($body:ident $(: $($mark:ident)+)?),+ $(,)?) => {
        pub fn cases() -> Vec<$crate::support::Case> {
            use $crate::support::Case;
            vec![$(Case::new(concat!(module_path!(), "::", stringify!($body)), $body)$($(.$mark())+)?),+]
        }
    };
}

impl Case {
    pub fn new<T: Fixture>(path: &'static str, body: fn(&T)) -> Self {
        let name = path.trim_start_matches("suite::");
        Self { name, body: T::BODY(body), sides: &[Side::Cpu, Side::Gpu], heavy: false }
    }

    pub fn cpu(self) -> Self {
        Self { sides: &[Side::Cpu], ..self }
    }

    pub fn gpu(self) -> Self {
        Self { sides: &[Side::Gpu], ..self }
    }

    pub fn heavy(self) -> Self {
        Self { heavy: true, ..self }
    }

    pub fn family(&self) -> &'static str {
        self.name.split_once("::").unwrap().0
    }

    pub fn test_name(&self, side: Side) -> String {
        format!("{}::{}", self.name, if side == Side::Gpu { "gpu" } else { "cpu" })
    }

    pub fn run(&self, side: Side) {
        let test = self.test_name(side);
        let on_gpu = side == Side::Gpu;
        let exclusive = matches!(self.body, Body::WholeGpu(_));
        let _write = (on_gpu && exclusive).then(|| GPU.write());
        let _read = (on_gpu && !exclusive).then(|| GPU.read());
        let backend = || if on_gpu { Backend::gpu() } else { Backend::CPU };
        match self.body {
            Body::Shared(body) => keeping_the_switches(|| body(&backend())),
            _ if child_test().as_ref() != Some(&test) => run_in_child(&test),
            Body::Alone(body) => body(&Alone(backend())),
            Body::WholeGpu(body) => body(&WholeGpu(Alone(backend()))),
        }
    }
}

/// In a child process, the test that it was started for.
pub fn child_test() -> Option<String> {
    env::var(CHILD).ok()
}

/// The setters are plain C functions, which no type can keep from a case that shares its process.
fn keeping_the_switches(body: impl FnOnce()) {
    fn switches() -> [i32; 5] {
        [mxp_get_checking(), mxp_get_logging(), mxp_get_pdl(), mxp_get_portable(), mxp_get_num_threads()]
    }
    static AT_START: LazyLock<[i32; 5]> = LazyLock::new(switches);
    let at_start = *AT_START;
    body();
    assert_eq!(switches(), at_start, "a case set a switch or the thread count without `&Alone`");
}

/// Checks that the child passed, and repeats what it measured.
fn run_in_child(test: &str) {
    let child = Command::new(env::current_exe().unwrap()).args(["--exact", test]).env(CHILD, test).output().unwrap();
    let printed = String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned();
    assert!(child.status.success() && printed.contains("1 passed"), "{}:\n{printed}", child.status);
    printed.lines().filter(|line| line.starts_with("measured: ")).for_each(|line| println!("{line}"));
}
