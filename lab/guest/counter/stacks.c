/*
 * Follows the guest's call stacks, for a flame graph. It decodes no instruction, so any architecture will do:
 * a block at a function's start is a call, and one in the middle of another function is a return to it.
 * The other end, which lists the functions and reads the tree, is lab/backends/virtual/stacks.py.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin.h"

#define MOST_NODES (1 << 20)
#define DEEPEST 128
#define PARKED 64 /* tasks */
#define ROOT 0

enum role { ORDINARY, THUNK, SWITCH };

static const struct function {
	uint64_t start;
	uint32_t name, role;
} *functions; /* by address. The first is user space */
static size_t function_count;

struct site {
	const struct function *function;
	uint32_t instructions;
	bool at_start;
};

static struct node {
	uint32_t parent, name;
	uint64_t instructions;
} *nodes;
static uint32_t *buckets, node_count = 1, current, parked[PARKED], parked_count;
static uint8_t *depths;
static int output = -1;

static uint32_t callee(uint32_t parent, uint32_t name)
{
	uint32_t bucket = ((uint64_t)parent << 32 | name) * 0x9e3779b97f4a7c15 >> 32 & (2 * MOST_NODES - 1);

	for (; buckets[bucket]; bucket = (bucket + 1) % (2 * MOST_NODES))
		if (nodes[buckets[bucket]].parent == parent && nodes[buckets[bucket]].name == name)
			return buckets[bucket];
	if (node_count == MOST_NODES || depths[parent] == DEEPEST)
		return parent;
	nodes[node_count] = (struct node){ parent, name, 0 };
	depths[node_count] = depths[parent] + 1;
	return buckets[bucket] = node_count++;
}

static uint32_t caller_named(uint32_t node, uint32_t name)
{
	while (node != ROOT && nodes[node].name != name)
		node = nodes[node].parent;
	return node;
}

/* A function that is not on this stack is on that of a task which slept, or was jumped into. */
static uint32_t return_to(uint32_t name)
{
	uint32_t found = caller_named(current, name);

	for (uint32_t age = 1; !found && age <= PARKED && age <= parked_count; age++)
		found = caller_named(parked[(parked_count - age) % PARKED], name);
	return found ? found : callee(current, name);
}

static void run(unsigned cpu, void *data)
{
	const struct site *site = data;
	const struct function *function = site->function;

	(void)cpu;
	if (function == functions || function->role == THUNK) {
		current = function == functions ? ROOT : current;
		nodes[callee(current, function->name)].instructions += site->instructions;
		return;
	}
	if (current == ROOT || nodes[current].name != function->name) {
		if (site->at_start && function->role == SWITCH)
			parked[parked_count++ % PARKED] = current;
		current = site->at_start ? callee(current, function->name) : return_to(function->name);
	}
	nodes[current].instructions += site->instructions;
}

void stacks_follow(struct block *block)
{
	uint64_t address = qemu_plugin_tb_vaddr(block);
	struct instruction *last = blocks_doubtful_last(block);
	struct site *site = functions ? malloc((1 + !!last) * sizeof(*site)) : NULL;
	size_t low = 0;

	if (!site)
		return;
	for (size_t high = function_count; high - low > 1;) {
		size_t middle = (low + high) / 2;

		*(functions[middle].start <= address ? &low : &high) = middle;
	}
	*site = (struct site){ &functions[low], qemu_plugin_tb_n_insns(block) - !!last, functions[low].start == address };
	qemu_plugin_register_vcpu_tb_exec_cb(block, run, NO_REGISTERS, site);
	if (last) {
		site[1] = (struct site){ &functions[low], 1, false };
		qemu_plugin_register_vcpu_insn_exec_cb(last, run, NO_REGISTERS, &site[1]);
	}
}

void stacks_start(void)
{
	for (uint32_t i = 0; functions && i < node_count; i++)
		nodes[i].instructions = 0;
}

/* The file then has the tree of the last timeline, after the functions. */
void stacks_write(void)
{
	if (functions && pwrite(output, nodes, node_count * sizeof(*nodes), function_count * sizeof(*functions)) < 0)
		abort();
}

bool stacks_open(int fd)
{
	struct stat file;

	if (fd < 0)
		return true;
	if (fstat(output = fd, &file))
		return false;
	function_count = file.st_size / sizeof(*functions);
	functions = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	nodes = calloc(MOST_NODES, sizeof(*nodes));
	depths = calloc(MOST_NODES, sizeof(*depths));
	buckets = calloc(2 * MOST_NODES, sizeof(*buckets));
	return functions != MAP_FAILED && nodes && depths && buckets;
}
