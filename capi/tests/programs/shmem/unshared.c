/* Forks in a program that had a thread before the library could share its variables. */

#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static long variable = 7;

static void *idle(void *unused) {
    while (pause()) continue;
    return unused;
}

static void start_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
}

/* This runs before any constructor. */
__attribute__((section(".preinit_array"), used)) static void (*const earliest)(void) = start_thread;

int main(void) {
    int status;
    shmem_init();
    take_place();
    CHECK(shmem_long_g(&variable, next) == 7);
    pid_t child = fork();
    if (child == 0) _exit(*(volatile long *)&variable == 7 ? 0 : 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return finish();
}
