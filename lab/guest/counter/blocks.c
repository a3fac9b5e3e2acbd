/*
 * A count of instructions for each block of the guest's code. QEMU adds to it inline, at no cost that shows.
 * The counts of a trial's timeline go to a file, which lab/backends/virtual/profiles.py reads.
 */
#include <stdlib.h>
#include <unistd.h>

#include "plugin.h"

#define CHUNK 4096 /* counts. QEMU 9.0 and later keep 16 copies of each scoreboard */
#define MOST_CHUNKS 256
#define BUCKETS (2 * CHUNK * MOST_CHUNKS)
#define PAGE 4096
#define LONGEST_INSTRUCTION 15

struct count {
	uint64_t address, instructions;
};

static struct chunk {
	void *scoreboard;
	uint64_t *executed;
	uint64_t address[CHUNK], at_start[CHUNK];
} *chunks[MOST_CHUNKS];
static uint32_t buckets[BUCKETS], used; /* a bucket has a block's number, plus one */

static uint32_t add_block(uint64_t address)
{
	if (used % CHUNK == 0) {
		struct chunk *chunk = chunks[used / CHUNK] = calloc(1, sizeof(*chunk));

		if (!chunk)
			abort();
		if (qemu_plugin_scoreboard_new) {
			chunk->scoreboard = qemu_plugin_scoreboard_new(CHUNK * sizeof(uint64_t));
			chunk->executed = qemu_plugin_scoreboard_find(chunk->scoreboard, 0);
		} else if (!(chunk->executed = calloc(CHUNK, sizeof(uint64_t)))) {
			abort();
		}
	}
	chunks[used / CHUNK]->address[used % CHUNK] = address;
	return used++;
}

/* Block 0 stands for all of user space, and for whatever no longer fits. */
static uint32_t find_block(uint64_t address)
{
	uint32_t bucket = (address * 0x9e3779b97f4a7c15) >> 32 & (BUCKETS - 1);

	if (!used)
		add_block(0);
	if (!is_kernel(address))
		return 0;
	for (; buckets[bucket]; bucket = (bucket + 1) % BUCKETS) {
		uint32_t number = buckets[bucket] - 1;

		if (chunks[number / CHUNK]->address[number % CHUNK] == address)
			return number;
	}
	return used < CHUNK * MOST_CHUNKS ? (buckets[bucket] = add_block(address) + 1) - 1 : 0;
}

/*
 * A block stops before an instruction that crosses a page. QEMU 7.1 to 8.1 list it all the same, which would make
 * a function's count depend on where it was linked. So one that may cross is counted apart, and only if it runs.
 */
struct instruction *blocks_doubtful_last(const struct block *block)
{
	size_t size = qemu_plugin_tb_n_insns(block);
	struct instruction *last = size > 1 && !qemu_plugin_scoreboard_new ? qemu_plugin_tb_get_insn(block, size - 1) : NULL;

	return last && -qemu_plugin_insn_vaddr(last) % PAGE < LONGEST_INSTRUCTION ? last : NULL;
}

void blocks_count(struct block *block)
{
	uint32_t number = find_block(qemu_plugin_tb_vaddr(block));
	struct chunk *chunk = chunks[number / CHUNK];
	struct entry entry = { chunk->scoreboard, number % CHUNK * sizeof(uint64_t) };
	struct instruction *last = blocks_doubtful_last(block);
	size_t size = qemu_plugin_tb_n_insns(block) - !!last;

	if (last)
		qemu_plugin_register_vcpu_insn_exec_inline(last, ADD, &chunk->executed[number % CHUNK], 1);
	if (chunk->scoreboard)
		qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, ADD, entry, size);
	else
		qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &chunk->executed[number % CHUNK], size);
}

uint64_t blocks_total(void)
{
	uint64_t total = 0;

	for (uint32_t i = 0; i < used; i++)
		total += chunks[i / CHUNK]->executed[i % CHUNK];
	return total;
}

void blocks_start(void)
{
	for (uint32_t i = 0; i < used; i++)
		chunks[i / CHUNK]->at_start[i % CHUNK] = chunks[i / CHUNK]->executed[i % CHUNK];
}

/* Writes the tag and the number of blocks that ran since the start, and then each with its count. */
void blocks_write(int fd, uint64_t tag)
{
	struct count *counts = malloc((used + 1) * sizeof(*counts));
	uint64_t ran = 0;

	if (!counts)
		abort();
	for (uint32_t i = 0; i < used; i++) {
		const struct chunk *chunk = chunks[i / CHUNK];
		uint64_t instructions = chunk->executed[i % CHUNK] - chunk->at_start[i % CHUNK];

		if (instructions)
			counts[++ran] = (struct count){ chunk->address[i % CHUNK], instructions };
	}
	counts[0] = (struct count){ tag, ran };
	if (write(fd, counts, (ran + 1) * sizeof(*counts)) < 0)
		abort();
	free(counts);
}
