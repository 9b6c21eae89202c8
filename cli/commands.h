#pragma once

#include "cli/options.h"

// Each command throws to fail.

namespace attnjit::cli {

void run(const Options& options);
void check(const Options& options);
void bench(const Options& options);
void tune(const Options& options);
void emit(const Options& options);
void explain(const Options& options);
void batch(const Options& options);
void list_devices(const Options& options);
void list_specs(const Options& options);
void list_database(const Options& options);
void find_in_database(const Options& options);
void merge_into_database(const Options& options);
void export_database(const Options& options);
void import_into_database(const Options& options);
void prune_database(const Options& options);
void pack_database(const Options& options);
void serve_as_worker(const Options& options);

}  // namespace attnjit::cli
