#include "cli/command_line.h"

#include <cstdio>
#include <string_view>

#include <CLI/CLI.hpp>

#include "attnjit/error.h"
#include "cli/commands.h"
#include "cli/misspellings.h"

namespace attnjit::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

class CommandLine {
 public:
  explicit CommandLine(const DeviceOpener& opener) {
    options_.opener = opener;
    app_.set_version_flag("--version", ATTNJIT_VERSION);
    app_.require_subcommand(1);

    CLI::App& run_command = spec_command("run", "Compute every output for the tensors in a safetensors file", run);
    run_command.get_option("--input")->required();
    run_command.add_option("-o,--output", options_.output, "The safetensors file to write")->required();
    run_command.add_flag("--reference", options_.reference, "Use the float64 reference, and no kernel");

    CLI::App& check_command = spec_command("check", "Compare the kernel with the float64 reference", check);
    check_command.add_flag("--uneven", options_.uneven, "Shorten all sequences but the first at random")
        ->excludes("--input");
    check_command.add_flag("--compile-only", options_.compile_only,
                           "Leave the kernels in the cache, and check nothing");

    CLI::App& bench_command = spec_command("bench", "Time the kernel", bench);
    bench_command.add_option("--time", options_.duration, "How long to take samples for")->capture_default_str();
    add_json(bench_command);

    add_tune();

    CLI::App& emit_command = spec_command("emit", "Print the generated source", emit);
    emit_command.add_option(
        "--target", options_.target,
        "mlir[:avx2|avx512|neon|sse2], cuda[:sm_90a], hip[:gfx1100], metal or wgsl (default: the device's)");
    emit_command.add_option("-o,--output", options_.output, "Write one file a step, and launch.json, to this folder");

    CLI::App& explain_command =
        spec_command("explain", "Show the family, the config and the map of empty, partial and full tiles", explain);
    explain_command.add_option("--sequence", options_.sequence, "The sequence to map")->capture_default_str();
    explain_command.add_option("--head", options_.head, "The query head to map")->capture_default_str();
    explain_command.add_option("--svg", options_.svg, "Also draw the mask under its tiles, in this file");
    add_json(explain_command);

    add_json(command(app_, "devices", "List the devices, best first", list_devices));
    command(app_, "specs", "List the built-in specs, or print one", list_specs)
        .add_option("name", options_.specs, "The spec to print")
        ->expected(1)
        ->allow_extra_args(false);
    add_database_commands();
    command(app_, "batch", "Run one command for each line of standard input, and answer in JSON", batch)
        .add_option("--device", options_.device, "Keep this device and its compiler open between commands");
  }

  int execute(const std::vector<std::string>& arguments) {
    try {
      app_.parse(std::vector(arguments.rbegin(), arguments.rend()));  // CLI11 takes them from the back.
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() != 0) reject_misspelt_option(app_, arguments);
      return app_.exit(error) == 0 ? 0 : exit_usage;
    }
    return 0;
  }

 private:
  void add_tune() {
    CLI::App& added = spec_command("tune", "Search for the fastest config, and store it", tune);
    added.get_option("spec")->required(false)->expected(1, -1)->allow_extra_args();
    added.get_option("--shape")->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    added.get_option("--device")->description("A device, several with commas, or all (default: the best present)");
    added.add_option("--budget", options_.budget, "The time for all specs and shapes together")->capture_default_str();
    added.add_option("--trials", options_.trials, "The most new trials for each spec and shape")
        ->check(CLI::NonNegativeNumber);
    added.add_option("--timeout", options_.timeout, "How long a candidate may hang")->capture_default_str();
    added.add_option("--suite", options_.suite, "llm: the usual shapes, for the given specs or the built-in ones")
        ->check(CLI::IsMember({"llm"}))
        ->excludes("--shape", "--input");
    added.add_option("--workload", options_.workload, "Tune the plans that $ATTNJIT_RECORD logged to this file")
        ->excludes("spec", "--suite", "--shape", "--input", "--define");
    added.add_option("--report", options_.report, "Write an HTML report to this file");
    added.add_option("--peak-tflops", options_.peak_tflops, "The roofline's ceiling")->check(CLI::PositiveNumber);
    added.add_option("--peak-gbps", options_.peak_gbps, "The roofline's slope")->check(CLI::PositiveNumber);
    add_json(added);
    command(app_, "worker", "Run candidates for `tune`", serve_as_worker).group("");
  }

  void add_database_commands() {
    CLI::App& group = *app_.add_subcommand("db", "Work with tuning databases")->require_subcommand(1);
    const auto on_one = [&](const char* name, const char* help, void (*action)(const Options&)) -> CLI::App& {
      CLI::App& added = command(group, name, help, action);
      added.add_option("database,--db", options_.database, "The tuning database (default: in the cache folder)");
      return added;
    };
    add_json(on_one("list", "List the stored winners", list_database));
    add_json(spec_command("find", "Show what a look-up gives, and how long it takes", find_in_database, &group));

    CLI::App& merge = command(group, "merge", "Add the records of other databases", merge_into_database);
    merge.add_option("out", options_.database, "The database to create or add to")->required();
    merge.add_option("in", options_.files, "The databases to read")->required();

    CLI::App& to_text = on_one("export", "Print records as JSON lines", export_database);
    to_text.add_option("-o,--output", options_.output, "Write to this file instead");
    add_tables(to_text, "--tables", "Any of winners, plans and trials (default: winners,plans)");

    CLI::App& from_text = command(group, "import", "Add records from JSON lines", import_into_database);
    from_text.add_option("files", options_.files, "What `db export` wrote, or - for standard input")->required();
    add_database(from_text);

    CLI::App& prune = on_one("prune", "Remove winners that are no longer legal, and more on request", prune_database);
    prune.add_option("--older-than", options_.older_than, "Also remove what is older than this: 90d");
    prune.add_flag("--failures", options_.failures, "Also remove failed trials, so that they are tried again");
    add_tables(prune, "--clear", "Also empty these tables: trials, binaries, plans or winners");
    add_device(prune);

    CLI::App& pack = on_one("pack", "Add compiled kernels, so that plans need no compiler", pack_database);
    pack.add_option("--workload", options_.workload, "Also the plans that $ATTNJIT_RECORD logged to this file");
    add_device(pack);
  }

  void add_tables(CLI::App& to, const char* name, const char* help) {
    to.add_option(name, options_.tables, help)->delimiter(',')->allow_extra_args(false);
  }

  CLI::App& command(CLI::App& parent, const char* name, const char* help, void (*action)(const Options&)) {
    return *parent.add_subcommand(name, help)->callback([this, action] { action(options_); });
  }

  void add_json(CLI::App& to) { to.add_flag("--json", options_.json, "Print JSON"); }
  void add_device(CLI::App& to) {
    to.add_option("--device", options_.device, "cpu, cuda[:N], hip[:N], metal or webgpu (default: the best present)");
    to.add_option("--threads", options_.threads,
                  "CPU threads (default: every core, within the cgroup's quota and $OMP_NUM_THREADS)");
  }
  void add_database(CLI::App& to) {
    to.add_option("--db", options_.database, "The tuning database (default: in the cache folder)");
  }

  CLI::App& spec_command(const char* name, const char* help, void (*action)(const Options&),
                         CLI::App* parent = nullptr) {
    CLI::App& added = command(parent != nullptr ? *parent : app_, name, help, action);
    added.add_option("spec", options_.specs, "A file, or the name of a built-in spec")
        ->required()
        ->expected(1)
        ->allow_extra_args(false);
    added.add_option("-D,--define", options_.defines, "Override a const or a setting: name=value")
        ->allow_extra_args(false);
    added.add_option("-P,--param", options_.params, "Give a param: name=value")->allow_extra_args(false);
    CLI::Option* input = added.add_option("-i,--input", options_.input, "A safetensors file of inputs");
    if (action != run) {
      added
          .add_option("--shape", options_.shapes,
                      "Make up inputs: batch, q_len, kv_len, heads, kv_heads, head_dim, value_dim, page_size")
          ->expected(1)
          ->allow_extra_args(false)
          ->excludes(input);
    }
    add_device(added);
    added.add_option("--family", options_.family, "Force a kernel family");
    added.add_option("--config", options_.config, "Force knobs: tile_q=96,tile_k=64");
    if (action == run || action == check || action == bench) {
      added.add_flag("--strict", options_.strict, "Fail rather than compile a kernel");
      added.add_flag("--deterministic", options_.deterministic, "Give each sequence the same bits in any batch");
    }
    add_database(added);
    return added;
  }

  CLI::App app_{"A JIT generator and autotuner for attention kernels", "attnjit"};
  Options options_;
};

void report(std::string_view message) {
  // A diagnostic already starts with its place, where editors look for it.
  const bool located = message.substr(0, message.find('\n')).find(": error: ") != std::string_view::npos;
  std::fprintf(stderr, "%s%.*s\n", located ? "" : "attnjit: error: ", static_cast<int>(message.size()), message.data());
}

}  // namespace

int run_command_line(const std::vector<std::string>& arguments, const DeviceOpener& opener) {
  try {
    const int status = CommandLine(opener).execute(arguments);
    if (std::fflush(stdout) == 0) return status;
    report("cannot write to standard output");
  } catch (const Error& error) {
    report(error.what());
    if (error.kind() == ErrorKind::invalid_input) return exit_usage;
  } catch (const std::bad_alloc&) {
    report("out of memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return exit_failure;
}

}  // namespace attnjit::cli
