#include "arguments.h"

#include <cmath>
#include <sstream>
#include <stdexcept>

const char* const usage = R"(usage: graphgear-run FOLDER [OPTION...] REQUEST...

Runs a bundle or a build. A REQUEST is a folder of N.npy, where N is the input's position in the plan. An input that is
left out takes its default or its carried value.

  -o OUT              Write output N of request K to OUT/K/N.npy.
  --expect OUT        Compare the outputs with those that an earlier run wrote to OUT.
  --tolerance SHARE   The largest error in a float, as a share of the output's largest magnitude. The default is 0.02.
                      Other types must be equal, and NaN never passes.
  --time ROUNDS       Serve the requests so many times more, and print how long each takes.
  --state             The requests are the steps of one state.
  --no-optimise       Switch onnxruntime's own rewrites off.
  --threads COUNT     onnxruntime's threads.
  --onnxruntime FILE  onnxruntime's library.
  --qnn FILE          Qualcomm's provider for onnxruntime.

The exit code is 1 if an output differs from the recorded one, and 2 for a refusal.
)";

namespace {

template <typename Number>
Number number(const std::string& option, const std::string& text, int least) {
    std::istringstream stream(text);
    Number value = 0;
    if (!(stream >> value) || !stream.eof() || !std::isfinite(value) || value < least) {
        throw std::runtime_error(option + " takes a number from " + std::to_string(least) + " up, not '" + text + "'");
    }
    return value;
}

void set_option(Arguments& arguments, const std::string& option, const std::string& value) {
    if (option == "-o" || option == "--output") {
        arguments.output = value;
    } else if (option == "--expect") {
        arguments.recorded = value;
    } else if (option == "--onnxruntime") {
        arguments.onnxruntime = value;
    } else if (option == "--qnn") {
        arguments.qnn = value;
    } else if (option == "--tolerance") {
        arguments.tolerance = number<double>(option, value, 0);
    } else if (option == "--time") {
        arguments.rounds = number<int>(option, value, 1);
    } else if (option == "--threads") {
        arguments.threads = number<int>(option, value, 0);
    } else {
        throw std::runtime_error("unknown option " + option + ". --help lists the options");
    }
    if (value.empty()) throw std::runtime_error(option + " needs a value");
}

}  // namespace

Arguments parse_arguments(const std::vector<std::string>& words) {
    Arguments arguments;
    std::vector<std::string> folders;
    for (size_t at = 0; at < words.size(); ++at) {
        const std::string& word = words[at];
        if (word.empty() || word[0] != '-') {
            folders.push_back(word);
        } else if (word == "-h" || word == "--help") {
            arguments.help = true;
            return arguments;
        } else if (word == "--state") {
            arguments.state = true;
        } else if (word == "--no-optimise" || word == "--no-optimize") {
            arguments.no_optimise = true;
        } else if (size_t equals = word.find('='); equals != std::string::npos) {
            set_option(arguments, word.substr(0, equals), word.substr(equals + 1));
        } else {
            set_option(arguments, word, ++at < words.size() ? words[at] : "");
        }
    }
    if (folders.size() < 2) throw std::runtime_error("name a bundle or a build, and a request. --help says more");
    if (arguments.output.empty() && arguments.recorded.empty() && arguments.rounds == 0) {
        throw std::runtime_error("say what to do with the answers: -o OUT, --expect OUT or --time ROUNDS");
    }
    arguments.folder = folders.front();
    arguments.requests.assign(folders.begin() + 1, folders.end());
    return arguments;
}
