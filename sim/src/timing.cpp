// From the blocks of a launch to its time: L2, the bandwidth that cores share, and the dispatch of blocks.
#include "timing.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "shared_l2.h"

namespace ascsim {

double stream_cycles = 0;

namespace {

// A launch's traffic, all blocks together.
struct Totals {
    uint64_t read_bytes = 0, written_bytes = 0;
    // How long the memory system needs for it, and how many cores compete for it.
    double read_cycles = 0, write_cycles = 0, sharers = 1;
    ByteTimes per_byte = {0, 0, 0};
};

double launch_cycles() {
    return costs.launch + (launch.kind.cube_cores && launch.kind.vector_cores ? costs.mixed_launch : 0);
}

double usable_l2_bytes() { return device.l2_bytes * costs.l2_usable_share; }

// The bytes that a launch brings into L2.
struct Entered {
    double read = 0, written = 0;
};

Entered entered_l2(const std::vector<BlockRecord> &blocks) {
    Traffic all{};
    for (const BlockRecord &block : blocks) {
        for (const Misses &own : block.traffic.misses) {
            Misses &total = all.misses_in(*own.allocation);
            total.read += own.read * block.copies;
            total.written += own.written * block.copies;
        }
    }
    Entered entered;
    for (const Misses &total : all.misses) {
        // The blocks that an estimate skips miss like those that it runs, until a buffer that fits is all in L2.
        const uint64_t bytes = round_up(total.allocation->bytes, SECTOR);
        const uint64_t most = bytes <= usable_l2_bytes() ? bytes : UINT64_MAX;
        entered.read += smaller(total.read, most);
        entered.written += smaller(total.written, most);
    }
    return entered;
}

Totals add_up(const std::vector<BlockRecord> &blocks) {
    Totals totals;
    auto sum = [&](uint64_t Traffic::*field) {
        uint64_t total = 0;
        for (const BlockRecord &block : blocks) total += block.traffic.*field * block.copies;
        return total;
    };
    totals.read_bytes = sum(&Traffic::read_bytes);
    totals.written_bytes = sum(&Traffic::written_bytes);
    const double read = sum(&Traffic::l2_read_bytes), written = sum(&Traffic::l2_written_bytes);

    Entered entered = entered_l2(blocks);
    const CubeMisses cube = replay_cube_loads(entered.read + entered.written);
    const double missed = smaller(read, entered.read + cube.read + sum(&Traffic::bypassing_missed_bytes));
    entered.read += cube.entered;
    // In a running model L2 is full of what earlier kernels wrote, so each line that this one writes pushes another
    // out to global memory. Only an idle card has room to keep it until the kernel has ended.
    const double room = device.idle_card ? larger(0.0, usable_l2_bytes() - entered.read) : 0;
    const double evicted = larger(0.0, entered.written - room);
    const double stored = smaller(written, evicted + sum(&Traffic::bypassing_written_bytes));
    launch.l2_time += entered.read + entered.written;

    totals.read_cycles = missed / costs.gm_bytes_per_cycle + (read - missed) / costs.l2_bytes_per_cycle;
    totals.write_cycles =
        stored / costs.gm_bytes_per_cycle + (written - stored) / costs.l2_bytes_per_cycle * costs.l2_write_share;
    const double into_l1 =
        cube.cold_share / costs.l1_cold_bytes_per_cycle + (1 - cube.cold_share) / costs.l1_bytes_per_cycle;
    totals.per_byte = {read ? totals.read_cycles / read : 0, written ? totals.write_cycles / written : 0, into_l1};
    double most = 1;
    for (const BlockRecord &block : blocks)
        most = larger<double>(most, block.traffic.l2_read_bytes + block.traffic.l2_written_bytes);
    totals.sharers = smaller<double>(launch.concurrent_blocks, (read + written) / most);
    return totals;
}

struct Schedule {
    double cycles = 0;
    // Of the block that takes longest.
    size_t slowest = 0;
    double slowest_cycles = 0, busy[TRACKS] = {};
};

Schedule schedule(const std::vector<BlockRecord> &blocks, ByteTimes times) {
    Schedule result;
    std::vector<double> core_free(launch.concurrent_blocks), longest_phases;
    for (size_t i = 0; i < blocks.size(); i++) {
        const Timeline timeline = replay(blocks[i].instructions, times);
        double cycles = 0;
        longest_phases.resize(timeline.phases.size());
        for (size_t phase = 0; phase < timeline.phases.size(); phase++) {
            cycles += timeline.phases[phase];
            longest_phases[phase] = larger(longest_phases[phase], timeline.phases[phase]);
        }
        if (cycles > result.slowest_cycles) {
            result.slowest = i, result.slowest_cycles = cycles;
            memcpy(result.busy, timeline.busy, sizeof result.busy);
        }
        // Blocks are dealt out in turn, and a core waits a whole round of dispatches for each further one.
        for (uint32_t block = blocks[i].block; block < blocks[i].block + blocks[i].copies; block++) {
            double &free = core_free[block % core_free.size()];
            free += smaller<size_t>(block, core_free.size()) * costs.block_dispatch + cycles;
            result.cycles = larger(result.cycles, free);
        }
    }
    double in_step = 0;
    for (const double phase : longest_phases) in_step += phase;
    result.cycles = larger(result.cycles, in_step);
    return result;
}

FILE *open_report(const char *path, const char *how) {
    FILE *file = fopen(path, how);
    if (!file) fail(Fault::Setup, "cannot write `%s`: %s", path, strerror(errno));
    return file;
}

// Chrome's trace format, which Perfetto opens: the slowest block of each launch, one track for each pipe.
void write_trace(const BlockRecord &block, ByteTimes times, double cycles) {
    constexpr size_t MOST_EVENTS = 100'000;
    constexpr char ENDING[] = "\n]}\n";
    static FILE *file = nullptr;
    static double launched_at = 0;
    auto name_track = [](int track, const char *owner, const char *name) {
        fprintf(file, ",\n{\"ph\":\"M\",\"pid\":0,\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"name\":\"%s%s\"}}",
                track, owner, name);
    };
    if (file) {
        fseek(file, -long(strlen(ENDING)), SEEK_END);
    } else {
        file = open_report(device.trace_path, "w");
        fprintf(file,
                "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
                "{\"ph\":\"M\",\"pid\":0,\"name\":\"process_name\",\"args\":{\"name\":\"dav-%u, estimated\"}}",
                device.arch);
        name_track(0, "", "kernels");
        for (int pipe = 0; pipe <= PIPE_MTE3; pipe++) name_track(pipe + 1, "", PIPE_NAMES[pipe]);
    }
    static bool has_cube_tracks = false;
    if (launch.kind.cube_cores && !std::exchange(has_cube_tracks, true)) {
        for (int pipe = 0; pipe < PIPES; pipe++) {
            if (pipe <= PIPE_MTE3) name_track(track_of(VECTOR_1, pipe) + 1, "second vector core: ", PIPE_NAMES[pipe]);
            if (pipe != PIPE_V) name_track(track_of(CUBE, pipe) + 1, "Cube core: ", PIPE_NAMES[pipe]);
        }
    }
    auto event = [&](int track, const char *name, double start, double length, const char *detail, double value) {
        fprintf(
            file,
            ",\n{\"ph\":\"X\",\"pid\":0,\"tid\":%d,\"name\":\"%s\",\"ts\":%.4f,\"dur\":%.4f,\"args\":{\"%s\":%.0f}}",
            track, name, (launched_at + start) / device.clock_mhz, length / device.clock_mhz, detail, value);
    };
    event(0, launch.name, 0, cycles, "block", block.block);
    const Timeline timeline = replay(block.instructions, times);
    for (size_t i = 0, events = 0; i < block.instructions.size() && events < MOST_EVENTS; i++) {
        const Instruction &work = block.instructions[i];
        if (work.kind != Instruction::Work) continue;
        const auto [start, end] = timeline.spans[i];
        event(work.track() + 1, work.name, launch_cycles() + start, end - start, "bytes",
              work.read_bytes + work.written_bytes);
        events++;
    }
    launched_at += cycles;
    fputs(ENDING, file);
    if (fflush(file) != 0) fail(Fault::Setup, "cannot write `%s`: %s", device.trace_path, strerror(errno));
}

}  // namespace

void report_launch(const std::vector<BlockRecord> &blocks) {
    const Totals totals = add_up(blocks);
    auto times_at = [&](double contention) {
        return ByteTimes{totals.per_byte.read * totals.sharers * contention,
                         totals.per_byte.written * totals.sharers * contention, totals.per_byte.into_l1};
    };
    const double memory_cycles = totals.read_cycles + totals.write_cycles;
    // Cores that drift out of step wait less than their share, but together they never beat the memory system.
    ByteTimes times = times_at(costs.contention);
    Schedule result = schedule(blocks, times);
    const double floor = memory_cycles > 0 ? memory_cycles + costs.load_latency : 0;
    const double cycles = launch_cycles() + larger(result.cycles, floor);
    if (result.cycles < floor) {
        times = times_at(smaller(1.0, costs.contention * floor / result.cycles));
        result = schedule(blocks, times);
    }
    stream_cycles += cycles;
    if (device.trace_path) write_trace(blocks[result.slowest], times, cycles);
    if (!device.stats_path) return;
    FILE *file = open_report(device.stats_path, "a");
    auto on_vector = [&](pipe_t pipe) {
        return larger(result.busy[track_of(VECTOR_0, pipe)], result.busy[track_of(VECTOR_1, pipe)]);
    };
    auto on_cube = [&](pipe_t pipe) { return result.busy[track_of(CUBE, pipe)]; };
    fprintf(
        file,
        "{\"name\":\"%s\",\"gm_read_bytes\":%lu,\"gm_write_bytes\":%lu,\"estimated_cycles\":%.0f,\"cores\":%u,"
        "\"blocks\":%u,"
        "\"blocks_run\":%zu,\"memory_cycles\":%.0f,\"scalar_cycles\":%.0f,\"vector_cycles\":%.0f,\"load_cycles\":%.0f,"
        "\"store_cycles\":%.0f",
        launch.name, totals.read_bytes, totals.written_bytes, cycles, launch.concurrent_blocks, launch.blocks,
        blocks.size(), memory_cycles, larger(on_vector(PIPE_S), on_cube(PIPE_S)), on_vector(PIPE_V),
        on_vector(PIPE_MTE2), on_vector(PIPE_MTE3));
    if (launch.kind.cube_cores) {
        fprintf(file, ",\"l1_cycles\":%.0f,\"l0_cycles\":%.0f,\"cube_cycles\":%.0f,\"fixpipe_cycles\":%.0f",
                on_cube(PIPE_MTE2), on_cube(PIPE_MTE1), on_cube(PIPE_M), on_cube(PIPE_FIX));
    }
    fputs("}\n", file);
    if (fclose(file) != 0) fail(Fault::Setup, "cannot write `%s`: %s", device.stats_path, strerror(errno));
}

}  // namespace ascsim
