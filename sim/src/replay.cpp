// One block's instructions on their pipes. Each core's scalar unit issues its own in order and runs ahead; each pipe
// takes its own in order; transfers queue for the block's share of the memory system.
#include <cmath>

#include "timing.h"

namespace ascsim {
namespace {

class Replay {
public:
    Replay(const std::vector<Instruction> &instructions, ByteTimes times) : instructions_(instructions), times_(times) {
        timeline_.spans.assign(instructions.size(), {0, PENDING});
        bool is_used[TRACKS] = {};
        for (uint32_t i = 0; i < instructions.size(); i++) {
            pipes_[track_of(instructions[i].member, PIPE_S)].queue.push_back(i);
            is_used[instructions[i].track()] = true;
        }
        for (Track track = 0; track < TRACKS; track++) {
            if (is_used[track]) (pipe_of(track) == PIPE_S ? scalar_tracks_ : other_tracks_).push_back(track);
        }
    }

    Timeline run() {
        for (;;) {
            // Work is taken earliest first, because the order in which it reaches memory matters.
            while (advance_scalars() || advance_without_work() || pass_barrier()) continue;
            int earliest = -1;
            for (const Track track : other_tracks_) {
                const Instruction *next = head(track);
                if (!next || next->kind != Instruction::Work || (next->trails && leader(*next).end == PENDING))
                    continue;
                if (earliest < 0 || start_of(track) < start_of(earliest)) earliest = track;
            }
            if (earliest < 0) break;
            work(earliest);
        }
        timeline_.phases.push_back(latest_scalar_time() - phase_start_);
        return timeline_;
    }

private:
    static constexpr double PENDING = -1;
    // A scalar unit's queue holds all of its core's instructions.
    struct Pipe {
        std::vector<uint32_t> queue;
        size_t next = 0;
        // When it can start something new, and when all that it started is complete.
        double free = 0, complete = 0;
        bool is_at_barrier = false;
    };

    const Instruction *head(Track track) const {
        const Pipe &pipe = pipes_[track];
        return pipe.next < pipe.queue.size() ? &instructions_[pipe.queue[pipe.next]] : nullptr;
    }
    // Until an instruction starts, its span's start holds the time of its issue.
    Timeline::Span &head_span(Track track) { return timeline_.spans[pipes_[track].queue[pipes_[track].next]]; }
    const Timeline::Span &leader(const Instruction &work) const { return timeline_.spans[work.trails - 1]; }
    double start_of(Track track) {
        const double ready = larger(head_span(track).start, pipes_[track].free);
        return head(track)->trails ? larger(ready, leader(*head(track)).start + costs.mmad_latency) : ready;
    }
    double memory_time(const Instruction &work) const {
        return work.read_bytes * times_.read + work.written_bytes * times_.written;
    }
    double arrival(const Instruction &wait) const {
        const double raised = timeline_.spans[wait.signal].end;
        return raised == PENDING ? PENDING : raised + wait.latency;
    }
    // When all the pipes of a core will be idle, if they have been given nothing more.
    double drained(Member member) const {
        double end = 0;
        for (const Track track : other_tracks_) {
            if (member_of(track) != member) continue;
            if (head(track)) return PENDING;
            end = larger(end, larger(pipes_[track].free, pipes_[track].complete));
        }
        return end;
    }
    double latest_scalar_time() const {
        double latest = 0;
        for (const Track track : scalar_tracks_) latest = larger(latest, pipes_[track].free);
        return latest;
    }

    bool advance_scalars() {
        bool advanced = false;
        for (const Track track : scalar_tracks_) advanced |= advance_scalar(track);
        return advanced;
    }

    bool advance_scalar(Track track) {
        Pipe &scalar = pipes_[track];
        const size_t before = scalar.next;
        for (const Instruction *next; !scalar.is_at_barrier && (next = head(track)); scalar.next++) {
            const double start = scalar.free + next->scalar;
            double end = start;
            if (next->pipe != PIPE_S) {
                pipes_[next->track()].queue.push_back(scalar.queue[scalar.next]);
            } else if (next->kind == Instruction::Work) {
                end += larger<double>(next->busy, memory_time(*next));
                timeline_.busy[track] += end - start;
            } else if (next->kind != Instruction::Signal) {
                const double awaited = next->kind == Instruction::Wait ? arrival(*next) : drained(next->member);
                if (awaited == PENDING) break;
                end = larger(start, awaited);
            }
            scalar.is_at_barrier = next->kind == Instruction::SyncCores;
            timeline_.busy[track] += next->scalar;
            head_span(track) = {start, next->pipe == PIPE_S ? end : PENDING};
            scalar.free = end;
        }
        return scalar.next > before;
    }

    bool pass_barrier() {
        for (const Track track : scalar_tracks_) {
            if (!pipes_[track].is_at_barrier) return false;
        }
        // Word goes to the other cores and back.
        const double end = latest_scalar_time() + costs.load_latency;
        timeline_.phases.push_back(end - phase_start_);
        phase_start_ = end;
        for (const Track track : scalar_tracks_) pipes_[track].free = end, pipes_[track].is_at_barrier = false;
        return true;
    }

    bool advance_without_work() {
        bool advanced = false;
        for (const Track track : other_tracks_) {
            Pipe &pipe = pipes_[track];
            for (const Instruction *next; (next = head(track)) && next->kind != Instruction::Work; pipe.next++) {
                const double awaited = next->kind == Instruction::Wait ? arrival(*next) : pipe.complete;
                if (awaited == PENDING) break;
                const double end = head_span(track).end = larger(start_of(track), awaited);
                // A signal is raised when earlier work completes, but holds nothing up.
                if (next->kind != Instruction::Signal) pipe.free = end;
                advanced = true;
            }
        }
        return advanced;
    }

    void work(Track track) {
        Pipe &pipe = pipes_[track];
        const Instruction &next = *head(track);
        const double start = start_of(track), memory = memory_time(next);
        pipe.free = start + larger<double>(next.busy, next.member == CUBE ? next.read_bytes * times_.into_l1 : 0);
        if (memory > 0) {
            memory_free_ = larger(memory_free_, start) + memory;
            pipe.free = larger(pipe.free, memory_free_);
        }
        timeline_.busy[track] += pipe.free - start;
        if (next.trails) pipe.free = larger(pipe.free, leader(next).end + costs.mmad_latency);
        pipe.complete = larger(pipe.complete, pipe.free + next.latency);
        head_span(track) = {start, pipe.free};
        pipe.next++;
    }

    const std::vector<Instruction> &instructions_;
    ByteTimes times_;
    Timeline timeline_;
    Pipe pipes_[TRACKS];
    // Those that have instructions. Every core ends with one for its scalar unit.
    std::vector<Track> scalar_tracks_, other_tracks_;
    double memory_free_ = 0, phase_start_ = 0;
};

}  // namespace

Timeline replay(const std::vector<Instruction> &instructions, ByteTimes times) {
    return Replay(instructions, times).run();
}

}  // namespace ascsim
