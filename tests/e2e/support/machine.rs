//! Turns on the machine. Most tests wait more than they work, so a few run at once; a script that measures runs alone.

use std::cell::Cell;
use std::sync::{Condvar, Mutex};

const SEATS: usize = 3;

/// The seats that are taken, and the tests that wait for one.
static STATE: Mutex<(usize, usize)> = Mutex::new((0, 0));
static FREED: Condvar = Condvar::new();

thread_local! {
    /// A test has one seat, however many things of it ask for one.
    static CLAIMS: Cell<usize> = const { Cell::new(0) };
}

fn give_up(seats: usize) {
    STATE.lock().unwrap().0 -= seats;
    FREED.notify_all();
}

pub struct Seat(());

impl Seat {
    pub fn take() -> Seat {
        if CLAIMS.replace(CLAIMS.get() + 1) == 0 {
            let mut state = STATE.lock().unwrap();
            state.1 += 1;
            let mut state = FREED.wait_while(state, |(taken, _)| *taken >= SEATS).unwrap();
            *state = (state.0 + 1, state.1 - 1);
        }
        Seat(())
    }

    /// Those that share go first, so that they come together.
    pub fn alone(&self) -> Alone {
        give_up(1);
        FREED.wait_while(STATE.lock().unwrap(), |state| *state != (0, 0)).unwrap().0 = SEATS;
        Alone(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if CLAIMS.replace(CLAIMS.get() - 1) == 1 {
            give_up(1);
        }
    }
}

pub struct Alone(());

impl Drop for Alone {
    fn drop(&mut self) {
        give_up(SEATS - 1);
    }
}
