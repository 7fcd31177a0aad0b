/* Tells warplab where the program crashes, touches guarded memory, or is busy for long. */
#include "shim.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <ucontext.h>

#if defined(__x86_64__)
#define INSTRUCTION(state) ((void *)(state)->gregs[REG_RIP])
#define STACK(state) ((char *)(state)->gregs[REG_RSP])
#define REGISTERS(state) (state)->gregs, REG_RIP * sizeof(greg_t)
#define FLOATS(state) (state)->fpregs->_xmm, sizeof(state)->fpregs->_xmm
#else
#define INSTRUCTION(state) ((void *)(state)->pc)
#define STACK(state) ((char *)(state)->sp)
#define REGISTERS(state) (state)->regs, sizeof(state)->regs
#define FLOATS(state) (state)->__reserved, 528
#endif

extern char __libc_single_threaded __attribute__((weak));

static size_t digest(size_t hash, const void *data, size_t size) {
    for (const unsigned char *byte = data; size--;) hash = hash * 1000003 + *byte++;
    return hash;
}

static void on_fault(int number, siginfo_t *details, void *context) {
    mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;
    size_t *registers = details->si_code == SI_KERNEL ? (size_t *)state : NULL;
    if (!warplabFault(number, details->si_addr, INSTRUCTION(state), registers)) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void on_tick(int number, siginfo_t *details, void *context) {
    mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;
    size_t hash = 0;
    (void)number, (void)details;
    if (&__libc_single_threaded && __libc_single_threaded) /* or another thread may be the one that gets on */
        hash = digest(digest(digest(1, REGISTERS(state)), FLOATS(state)), STACK(state) - 128, 384);
    if (!warplab_is_forwarding()) warplabTick(hash, INSTRUCTION(state));
}

void warplab_watch_signals(void) {
    static char spare_stack[1 << 18]; /* for when the program's own has overflowed */
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    struct timeval tick = {.tv_usec = 250000};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    sigaddset(&action.sa_mask, SIGVTALRM);
    for (size_t index = 0; index < sizeof faults / sizeof *faults; index++) sigaction(faults[index], &action, NULL);
    action.sa_sigaction = on_tick;
    sigaction(SIGVTALRM, &action, NULL);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){tick, tick}, NULL);
}
