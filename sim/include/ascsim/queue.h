// TPipe and its queues, which place buffers in a core's memories and order the pipes that use them.
#ifndef ASCSIM_QUEUE_H
#define ASCSIM_QUEUE_H

#include "ascsim/system.h"

namespace ascsim {

// A flag that needs no id. Ticket 0 is one that has always been raised.
uint32_t raise_ticket(pipe_t pipe);
void await_ticket(pipe_t pipe, uint32_t ticket);
void set_has_tpipe(bool exists);
void require_queue(bool holds, const char *what_is_wrong);

struct QueuePipes {
    pipe_t producer, consumer;
};
constexpr QueuePipes pipes_at(TPosition position) {
    switch (memory_at(position)) {
    case Hardware::L1: return {PIPE_MTE2, PIPE_MTE1};
    case Hardware::L0A:
    case Hardware::L0B:
    case Hardware::BIAS: return {PIPE_MTE1, PIPE_M};
    case Hardware::L0C: return {PIPE_M, PIPE_FIX};
    case Hardware::FIXBUF: return {PIPE_FIX, PIPE_FIX};
    default:
        return {position == TPosition::VECIN ? PIPE_MTE2 : PIPE_V, position == TPosition::VECOUT ? PIPE_MTE3 : PIPE_V};
    }
}

}  // namespace ascsim

namespace AscendC {

template <TPosition position = TPosition::VECCALC> struct TBuf {
    ascsim::LocalView view;
    template <class T> LocalTensor<T> Get() { return LocalTensor<T>(view); }
};

template <TPosition position, int32_t depth> class TQue {
    static_assert(position != TPosition::GM && position != TPosition::TSCM);
    static constexpr pipe_t PRODUCER = ascsim::pipes_at(position).producer;
    static constexpr pipe_t CONSUMER = ascsim::pipes_at(position).consumer;
    static constexpr uint32_t MOST_BUFFERS = 8;
    friend class TPipe;

    struct Buffer {
        ascsim::LocalView view;
        bool is_taken = false;
        uint32_t ticket = 0;
    } buffers_[MOST_BUFFERS];
    Buffer *queued_[MOST_BUFFERS];
    uint32_t count_ = 0, next_ = 0, entered_ = 0, left_ = 0;

    Buffer &buffer_of(const ascsim::LocalView &view) {
        uint32_t i = 0;
        while (i < count_ && buffers_[i].view.end != view.end) i++;
        ascsim::require_queue(i < count_ && buffers_[i].is_taken, "the tensor was not allocated from this queue");
        return buffers_[i];
    }

public:
    template <class T> LocalTensor<T> AllocTensor() {
        uint32_t tried = 0;
        while (tried < count_ && buffers_[next_ % count_].is_taken) tried++, next_++;
        ascsim::require_queue(tried < count_, "AllocTensor finds no free buffer");
        Buffer &buffer = buffers_[next_++ % count_];
        buffer.is_taken = true;
        ascsim::await_ticket(PRODUCER, buffer.ticket);
        return LocalTensor<T>(buffer.view);
    }
    template <class T> bool EnQue(const LocalTensor<T> &tensor) {
        ascsim::require_queue(entered_ - left_ < uint32_t(depth), "EnQue finds the queue full");
        Buffer &buffer = *(queued_[entered_++ % MOST_BUFFERS] = &buffer_of(tensor.view));
        buffer.ticket = ascsim::raise_ticket(PRODUCER);
        return true;
    }
    template <class T> LocalTensor<T> DeQue() {
        ascsim::require_queue(entered_ != left_, "DeQue finds the queue empty");
        Buffer &buffer = *queued_[left_++ % MOST_BUFFERS];
        ascsim::await_ticket(CONSUMER, buffer.ticket);
        return LocalTensor<T>(buffer.view);
    }
    template <class T> void FreeTensor(LocalTensor<T> &tensor) {
        Buffer &buffer = buffer_of(tensor.view);
        buffer.is_taken = false;
        buffer.ticket = ascsim::raise_ticket(CONSUMER);
    }
};

class TPipe {
public:
    TPipe() {
        InitSocState();
        ascsim::set_has_tpipe(true);
    }
    ~TPipe() { ascsim::set_has_tpipe(false); }
    template <TPosition position> bool InitBuffer(TBuf<position> &buffer, uint32_t bytes) {
        buffer.view = place(position, bytes);
        return true;
    }
    template <TPosition position, int32_t depth>
    bool InitBuffer(TQue<position, depth> &queue, uint8_t count, uint32_t bytes) {
        ascsim::require_queue(count >= 1 && count <= queue.MOST_BUFFERS, "a queue has 1 to 8 buffers");
        for (; queue.count_ < count; queue.count_++) queue.buffers_[queue.count_].view = place(position, bytes);
        return true;
    }

private:
    ascsim::LocalView place(TPosition position, uint32_t bytes) {
        const Hardware memory = ascsim::memory_at(position);
        uint32_t &next = next_[int(memory)];
        const ascsim::LocalView view = ascsim::local_tensor(memory, next, bytes);
        next += (bytes + ONE_BLK_SIZE - 1) / ONE_BLK_SIZE * ONE_BLK_SIZE;
        return view;
    }

    // The first free byte of each `Hardware`.
    uint32_t next_[int(Hardware::FIXBUF) + 1] = {0, ascsim::ub_allocator_start()};
};

}  // namespace AscendC
#endif
