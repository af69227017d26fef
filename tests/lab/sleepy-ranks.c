// Preloaded in the lab, this lets a rank sleep until its next message comes.
//
// Open MPI waits by turns of poll() with no timeout and sched_yield(). A lab has far more ranks than cores, so
// ranks that only wait would take the cores from those that work, and from every other test.
//
// It also keeps a rank from the network until MPI has started. Under Slurm 22.05 a peer may be let go too early, and
// its first message then crashes a rank of Open MPI 4.1; see docs/rccl.md.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

// A message in shared memory wakes nobody, so the sleep is short.
static const struct timespec LONGEST_SLEEP = {.tv_nsec = 1000000};

static _Thread_local bool has_polled, has_yielded, is_starting;

int MPI_Init_thread(int *count, char ***words, int required, int *provided) {
    int (*start)(int *, char ***, int, int *) = dlsym(RTLD_NEXT, "MPI_Init_thread");
    is_starting = true;
    int status = start(count, words, required, provided);
    is_starting = false;
    return status;
}

int sched_yield(void) {
    // A rank with no peer on another node does not poll at each turn.
    has_yielded = has_polled;
    has_polled = false;
    return has_yielded ? 0 : syscall(SYS_sched_yield);
}

int poll(struct pollfd *files, nfds_t count, int milliseconds) {
    if (is_starting && milliseconds == 0) return 0;
    struct timespec timeout = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    if (milliseconds == 0 && has_yielded) timeout = LONGEST_SLEEP;
    has_polled = milliseconds == 0;
    has_yielded = false;
    return ppoll(files, count, milliseconds < 0 ? NULL : &timeout, NULL);
}
