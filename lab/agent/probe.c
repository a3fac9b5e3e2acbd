/*
 * Measures one direction of a link with raw frames, so that the result says nothing about the TCP
 * under test: one full-sized frame for the MTU and the delay, then a train for the rate.
 */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent.h"

static void record_arrivals(const struct op *op, int listener, int64_t sent)
{
	int64_t arrival[3] = { sent }; /* when its train left, when it arrived, its length */
	char header[ETH_HLEN];
	bool outgoing;

	while ((arrival[2] = capture_receive(listener, header, sizeof(header), &arrival[1], &outgoing)) >= 0)
		if (!outgoing)
			record(RECORD_PROBE, op_number(op, "task"), arrival, sizeof(arrival), NULL, 0);
}

static void send_train(const struct op *op, int sender, int listener, const char *field, int64_t count)
{
	struct sockaddr_ll device = { AF_PACKET, htons(ETH_P_IP), .sll_ifindex = op_number(op, "ifindex") };
	struct bytes frame = op_bytes(op, field);
	int64_t gap = op_number(op, "gap"), first = now();

	for (int64_t i = 0; i < count; i++) {
		if (first + i * gap > now())
			sleep_until(first + i * gap);
		/* A full queue refuses frames, and the arrivals show it. */
		sendto(sender, frame.data, frame.size, MSG_DONTWAIT, (void *)&device, sizeof(device));
	}
	sleep_for(op_number(op, "linger"));
	record_arrivals(op, listener, first);
}

void probe_link(const struct op *op)
{
	int listener = capture_socket(op, op_number(op, "peer"), op_number(op, "peer_ifindex"), ETH_HLEN);
	int sender = node_socket(op, op_number(op, "node"), AF_PACKET, SOCK_RAW, 0);

	MUST(op, setsockopt, sender, SOL_PACKET, PACKET_VNET_HDR, &(int){ 1 }, sizeof(int));
	MUST(op, setsockopt, sender, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ 256 << 20 }, sizeof(int));
	sleep_for(10 * MILLISECOND); /* the kernel turns timestamps on from a work queue */
	send_train(op, sender, listener, "single", 1);
	send_train(op, sender, listener, "train", op_number(op, "count"));
	close(sender);
	close(listener);
}
