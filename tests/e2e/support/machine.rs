//! Turns on the machine. Most scripts wait more than they work, so a few run at once; one that measures runs alone.

use std::cell::Cell;
use std::sync::{Condvar, Mutex};

const MOST_AT_ONCE: usize = 3;

/// The seats that are taken, and the sharers that wait for one.
static STATE: Mutex<(usize, usize)> = Mutex::new((0, 0));
static FREED: Condvar = Condvar::new();

thread_local! {
    /// A test with a page open may run a script too, and must not wait for its own seat.
    static IS_SEATED: Cell<bool> = const { Cell::new(false) };
}

pub struct Turn {
    seats: usize,
}

impl Turn {
    pub fn shared() -> Turn {
        if IS_SEATED.replace(true) {
            return Turn { seats: 0 };
        }
        let mut state = STATE.lock().unwrap();
        state.1 += 1;
        let mut state = FREED.wait_while(state, |(taken, _)| *taken >= MOST_AT_ONCE).unwrap();
        *state = (state.0 + 1, state.1 - 1);
        Turn { seats: 1 }
    }

    /// Sharers go first, so that they come together.
    pub fn alone() -> Turn {
        FREED.wait_while(STATE.lock().unwrap(), |state| *state != (0, 0)).unwrap().0 = MOST_AT_ONCE;
        Turn { seats: MOST_AT_ONCE }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        STATE.lock().unwrap().0 -= self.seats;
        IS_SEATED.set(self.seats == 0);
        FREED.notify_all();
    }
}
