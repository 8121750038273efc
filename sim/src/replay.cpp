// One block's instructions on their pipes. The scalar unit issues them in order and runs ahead; each pipe takes its
// own in order; transfers queue for the core's share of the memory system.
#include <cmath>

#include "timing.h"

namespace ascsim {
namespace {

class Replay {
public:
    Replay(const std::vector<Instruction> &instructions, ByteTimes times) : instructions_(instructions), times_(times) {
        timeline_.spans.assign(instructions.size(), {0, PENDING});
    }

    Timeline run() {
        for (;;) {
            // Work is taken earliest first, because the order in which it reaches memory matters.
            while (advance_scalar() || advance_without_work()) continue;
            int earliest = PIPE_S;
            for (int pipe = PIPE_S + 1; pipe < PIPES; pipe++) {
                const Instruction *next = head(pipe);
                if (next && next->kind == Instruction::Work &&
                    (earliest == PIPE_S || start_of(pipe) < start_of(earliest)))
                    earliest = pipe;
            }
            if (earliest == PIPE_S) break;
            work(earliest);
        }
        timeline_.phases.push_back(scalar_time_ - phase_start_);
        return timeline_;
    }

private:
    static constexpr double PENDING = -1;
    struct Pipe {
        std::vector<uint32_t> queue;
        size_t next = 0;
        // When it can start something new, and when all that it started is complete.
        double free = 0, complete = 0;
    };

    const Instruction *head(int pipe) const {
        return pipes_[pipe].next < pipes_[pipe].queue.size() ? &instructions_[pipes_[pipe].queue[pipes_[pipe].next]]
                                                             : nullptr;
    }
    // Until an instruction starts, its span's start holds the time of its issue.
    Timeline::Span &head_span(int pipe) { return timeline_.spans[pipes_[pipe].queue[pipes_[pipe].next]]; }
    double start_of(int pipe) { return larger(head_span(pipe).start, pipes_[pipe].free); }
    double memory_time(const Instruction &work) const {
        return work.read_bytes * times_.read + work.written_bytes * times_.written;
    }

    bool advance_scalar() {
        const size_t before = issued_;
        for (; issued_ < instructions_.size(); issued_++) {
            const Instruction &next = instructions_[issued_];
            const double start = scalar_time_ + next.scalar;
            double end = start;
            if (next.pipe != PIPE_S) {
                pipes_[next.pipe].queue.push_back(issued_);
            } else if (next.kind == Instruction::Work) {
                end += larger<double>(next.busy, memory_time(next));
                timeline_.busy[PIPE_S] += end - start;
            } else if (next.kind == Instruction::Wait) {
                if (timeline_.spans[next.signal].end == PENDING) break;
                end = larger(start, timeline_.spans[next.signal].end);
            } else if (next.kind != Instruction::Signal) {
                if (head(PIPE_V) || head(PIPE_MTE2) || head(PIPE_MTE3)) break;
                for (const Pipe &pipe : pipes_) end = larger(end, larger(pipe.free, pipe.complete));
            }
            if (next.kind == Instruction::SyncCores) {
                // Word goes to the other cores and back.
                end += costs.load_latency;
                timeline_.phases.push_back(end - phase_start_);
                phase_start_ = end;
            }
            timeline_.busy[PIPE_S] += next.scalar;
            timeline_.spans[issued_] = {start, next.pipe == PIPE_S ? end : PENDING};
            scalar_time_ = end;
        }
        return issued_ > before;
    }

    bool advance_without_work() {
        bool advanced = false;
        for (int index = PIPE_S + 1; index < PIPES; index++) {
            Pipe &pipe = pipes_[index];
            for (const Instruction *next; (next = head(index)) && next->kind != Instruction::Work; pipe.next++) {
                const double awaited =
                    next->kind == Instruction::Wait ? timeline_.spans[next->signal].end : pipe.complete;
                if (awaited == PENDING) break;
                const double end = head_span(index).end = larger(start_of(index), awaited);
                // A signal is raised when earlier work completes, but holds nothing up.
                if (next->kind != Instruction::Signal) pipe.free = end;
                advanced = true;
            }
        }
        return advanced;
    }

    void work(int index) {
        Pipe &pipe = pipes_[index];
        const Instruction &next = *head(index);
        const double start = start_of(index), memory = memory_time(next);
        pipe.free = start + next.busy;
        if (memory > 0) {
            memory_free_ = larger(memory_free_, start) + memory;
            pipe.free = larger(pipe.free, memory_free_);
        }
        pipe.complete = larger(pipe.complete, pipe.free + next.latency);
        timeline_.busy[index] += pipe.free - start;
        head_span(index) = {start, pipe.free};
        pipe.next++;
    }

    const std::vector<Instruction> &instructions_;
    ByteTimes times_;
    Timeline timeline_;
    Pipe pipes_[PIPES];
    size_t issued_ = 0;
    double scalar_time_ = 0, memory_free_ = 0, phase_start_ = 0;
};

}  // namespace

Timeline replay(const std::vector<Instruction> &instructions, ByteTimes times) {
    return Replay(instructions, times).run();
}

}  // namespace ascsim
