/*
 * The agent runs next to the kernel under test. It executes a job, a flat list of operations
 * that lab/guest/job compiles from a plan, and returns raw records. It decides nothing and
 * decodes nothing: in virtual time each of its instructions is a nanosecond taken from TCP.
 */
#ifndef TCPLAB_AGENT_H
#define TCPLAB_AGENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MICROSECOND 1000LL
#define MILLISECOND 1000000LL
#define SECOND 1000000000LL
#define MOST_FILES 65536
#define MOST_NODES 1024
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* job.c: the wire format is described in lab/guest/job/ops.py. */
struct bytes {
	const char *data; /* followed by a NUL that size does not count */
	size_t size;
};

struct op {
	const char *name;
	struct bytes fields;
};

struct handler {
	const char *name;
	void (*run)(const struct op *op);
};

bool job_next(struct bytes *job, struct op *op);
void job_dispatch(const struct op *op, const struct handler *handlers, size_t count);
struct bytes op_bytes(const struct op *op, const char *field);
const char *op_text(const struct op *op, const char *field);
int64_t op_number(const struct op *op, const char *field);
char **op_strings(const struct op *op, const char *field);
void *allocate(const struct op *op, size_t size);

/* record.c: the numbers and layouts are mirrored in lab/guest/job/records.py. */
enum record_type {
	RECORD_FAILURE = 1,
	RECORD_SETTING,
	RECORD_FILE,
	RECORD_SOCKETS,
	RECORD_QDISCS,
	RECORD_FLOW,
	RECORD_PROGRAM,
	RECORD_PACKET,
	RECORD_KERNEL_LOG,
	RECORD_SUMMARY,
	RECORD_PROBE,
	RECORD_PAUSE,
	RECORD_BARRIER,
	RECORD_TAINT,
	RECORD_MODULE,
	RECORD_STREAM,
	RECORD_OUTCOME,
	RECORD_UNPROVIDED,
	RECORD_OUTPUT,
};

void records_open(void);
void record(enum record_type type, int id, const void *head, size_t head_size, const void *body,
	    size_t body_size);
void record_failure(const char *kind, const struct op *op, const char *call, int error);
void records_close(void);
void records_flush(void);
void records_barrier(void);
_Noreturn void fail(const struct op *op, const char *call);

/* Give up on the operation, with errno, if a call returned a negative value. */
#define MUST(op, call, ...)                          \
	({                                           \
		long result_ = call(__VA_ARGS__);    \
		if (result_ < 0)                     \
			fail(op, #call);             \
		result_;                             \
	})

/* channel.c */
void channel_open(const struct op *op);
struct bytes channel_await_job(const struct op *op);
bool channel_send(const void *data, size_t size);
void channel_heartbeat(void);
int64_t channel_instructions(void);
bool channel_is_memory(void);
bool channel_has_job(void);
_Atomic uint64_t *channel_programs(void);
void channel_use_standard_streams(void);
struct bytes channel_next_job(void);
void channel_await_go(void);

/* heartbeat.c */
void heartbeat_supervise(const struct op *op, pid_t trial);
void heartbeat_count_program(int change);

/* hosted.c */
extern bool hosted;
void hosted_enter(void);
_Noreturn void hosted_leave(void);
void hosted_end_children(void);
bool hosted_see_machine(void);
bool hosted_remember(const char *path);
void hosted_restore(void);

/* builder.c, delay.c, device.c */
void builder_start(const struct op *op);
void builder_attend(const struct op *op);
void delay_set(const struct op *op);
void device_adopt(const struct op *op);
int device_real(int planned);
int device_planned(int node, int real);

/* cpus.c */
void cpus_mark(void);
int64_t cpus_idle_time(int64_t window);

/* clock.c */
extern bool real_time;
void keep_time(bool strictly);
int64_t now(void);
void sleep_until(int64_t time);
void sleep_for(int64_t duration);

/* node.c */
#define ROOT_NODE 0
void nodes_open(void);
void node_create(const struct op *op);
void node_take_over(const struct op *op, int64_t node, pid_t process);
bool node_is_borrowed(int64_t node);
bool node_is_within_reach(int64_t node);
void node_enter_own(const struct op *op, int64_t node);
void node_enter(const struct op *op, int64_t node);
int node_socket(const struct op *op, int64_t node, int domain, int type, int protocol);
int node_set_options(int fd, struct bytes options);
void node_keep(const struct op *op);
void node_rejoin(const struct op *op);
void node_netlink(const struct op *op);
int node_changing_socket(const struct op *op, int domain, int type, int protocol);
void node_load_filter(const struct op *op);

/* slabs.c */
void slabs_shrink(const struct op *op);

/* sysctl.c */
void sysctl_write(const struct op *op);

/* trial.c */
void trial_run(struct bytes job);
int64_t trial_epoch(void);
void trial_await_start(void);
void trial_thread(const struct op *op, void *(*run)(void *), void *argument);
void trial_work_began(void);
void trial_work_ended(void);

/* module.c */
void module_load(const struct op *op);
void module_offer(const struct op *op);
int module_request(const char *name);

/* client.c, server.c, datagram.c */
struct flow_outcome {
	int64_t began, connected, ended, rounds_done, error, port, received;
};

void server_start(const struct op *op);
void client_start(const struct op *op);
void clients_record(void);
void datagrams_start(const struct op *op);
void datagrams_record(void);

/* offload.c */
void offload_set(const struct op *op);

/* pattern.c: what a verifying trial sends. A stream is one direction of one connection. */
#define LARGEST_WRITE (1 << 20)
#define PATTERN_PERIOD 65521 /* a prime, so that no page or segment is a whole number of periods */

struct stream {
	struct stream *next;
	int64_t id; /* the same at both ends, and for all of a listener's connections */
	struct {
		int64_t sending, bytes, closed, surplus, wrong, first_wrong, expected, found;
	} tally;
};

const char *pattern_bytes(void);
struct stream *stream_open(const struct op *op, int64_t id, bool sending);
size_t stream_place(const struct stream *stream);
void stream_check(struct stream *stream, const char *data, size_t size);
void stream_compare(struct stream *stream, const char *data, const char *expected, size_t size);
void streams_record(void);

/* program.c */
void program_start(const struct op *op);
void program_run_command(const struct op *op);
void programs_record(void);

/* peer.c, capture.c, probe.c */
void peer_start(const struct op *op);
void capture_start(const struct op *op);
void captures_drain(void);
int capture_socket(const struct op *op, int64_t node, int ifindex, uint32_t snaplen);
long capture_receive(int fd, void *buffer, size_t size, int64_t *time, bool *outgoing);
void probe_link(const struct op *op);
void probe_listen(const struct op *op);
void probe_collect(const struct op *op);

/* evidence.c */
void evidence_watch(const struct op *op);
void evidence_sample_sockets(void);
void evidence_track(int64_t node, int fd);
void evidence_release(int64_t node, int fd);
void evidence_await_listener(const struct op *op);
void evidence_qdiscs(const struct op *op);
void evidence_files(const struct op *op);
void evidence_long_file(const struct op *op);
ssize_t read_open_text(int fd, char *text, size_t capacity);
ssize_t read_text(const char *path, char *text, size_t capacity);

/* kernel_log.c */
void kernel_log_skip(void);
void kernel_log_record(void);

#endif
