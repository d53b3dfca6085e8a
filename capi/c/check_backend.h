/* The functions of capi/src/base/check.rs, on which libfarside_check is built. They do nothing while the checker is off. */

#include <stddef.h>
#include <stdint.h>

void farside_check_access(const volatile void *, size_t bytes, int is_store, const void *return_address);

/* A name is the address of whatever the threads synchronise on. */
void farside_check_release(const volatile void *name);
void farside_check_acquire(const volatile void *name);

/* Gives the thread's previous strand. */
uint32_t farside_check_switch_strand(uint32_t);
