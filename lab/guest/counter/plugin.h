/*
 * The part of QEMU's interface for plugins that the lab uses. Distributions ship no header for it.
 * QEMU 9.0 replaced the inline counters; the calls of both kinds are weak, and the plugin uses those that it finds.
 */
#ifndef TCPLAB_PLUGIN_H
#define TCPLAB_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ADD 0
#define NO_REGISTERS 0

struct block; /* of guest instructions, as translated */
struct instruction;
struct entry {
	void *scoreboard;
	size_t offset;
};

/* Version 7, of QEMU 11.1, changed this call. No symbol shows that, so the plugin is built for it apart. */
#ifdef API_7
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*translated)(struct block *, void *), void *data);
#define TRANSLATED(name) struct block *name, __attribute__((unused)) void *data
#define ON_TRANSLATION(id, translated) qemu_plugin_register_vcpu_tb_trans_cb(id, translated, NULL)
#define API_VERSION 7
#else
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*translated)(uint64_t, struct block *));
#define TRANSLATED(name) __attribute__((unused)) uint64_t id, struct block *name
#define ON_TRANSLATION qemu_plugin_register_vcpu_tb_trans_cb
#define API_VERSION (qemu_plugin_scoreboard_new ? 2 : 1)
#endif
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, void (*run)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct instruction *, void (*run)(unsigned, void *), int flags, void *data);
uint64_t qemu_plugin_tb_vaddr(const struct block *block);
size_t qemu_plugin_tb_n_insns(const struct block *block);
struct instruction *qemu_plugin_tb_get_insn(const struct block *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct instruction *instruction);
void *qemu_plugin_insn_haddr(const struct instruction *instruction);
size_t qemu_plugin_insn_size(const struct instruction *instruction);
#define WEAK __attribute__((weak))
WEAK void qemu_plugin_register_vcpu_tb_exec_inline(struct block *block, int op, void *total, uint64_t amount);
WEAK void qemu_plugin_register_vcpu_insn_exec_inline(struct instruction *, int op, void *total, uint64_t amount);
WEAK void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(struct block *block, int op, struct entry total, uint64_t amount);
WEAK void *qemu_plugin_scoreboard_new(size_t size);
WEAK void *qemu_plugin_scoreboard_find(void *scoreboard, unsigned cpu);

static inline bool is_kernel(uint64_t address)
{
	return address >> 63;
}

/* blocks.c */
struct instruction *blocks_doubtful_last(const struct block *block);
void blocks_count(struct block *block);
uint64_t blocks_total(void);
void blocks_start(void);
void blocks_write(int fd, uint64_t tag);

/* stacks.c */
bool stacks_open(int fd);
void stacks_follow(struct block *block);
void stacks_start(void);
void stacks_write(void);

/* counter.c */
void counter_restart(void);

/* rewind.c */
bool rewind_serve(int ram_file, int host);
void rewind_note(const struct block *block);

#endif
