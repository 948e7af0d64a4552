// graphgear-run's command line.
#pragma once

#include <string>
#include <vector>

struct Arguments {
    std::string folder;
    std::vector<std::string> requests;
    std::string output;
    std::string recorded;
    std::string onnxruntime;
    std::string qnn;
    double tolerance = 0.02;
    int rounds = 0;
    int threads = 0;
    bool state = false;
    bool no_optimise = false;
    bool help = false;
};

extern const char* const usage;

// Throws std::runtime_error if they are wrong.
Arguments parse_arguments(const std::vector<std::string>& words);
