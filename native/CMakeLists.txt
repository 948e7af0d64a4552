cmake_minimum_required(VERSION 3.18)
project(graphgear C CXX)

option(GRAPHGEAR_SANITIZE "Build with the address and undefined-behaviour sanitizers, and build the fuzzer" OFF)
option(GRAPHGEAR_BENCHMARK "Build the program that benchmarks/native.py runs" OFF)
set(GRAPHGEAR_ONNXRUNTIME_LIBRARY libonnxruntime.so CACHE STRING "What is loaded unless gg_options names another")
set(GRAPHGEAR_QNN_LIBRARY libonnxruntime_providers_qnn.so CACHE STRING "The same, for Qualcomm's provider")

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON) # The program and the library can be copied to a device together.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections)
if(GRAPHGEAR_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    add_compile_options(${sanitizers} -g1 -D_GLIBCXX_ASSERTIONS)
    add_link_options(${sanitizers})
endif()

# Only headers are needed, and they suit any processor, so a cross build may take them from outside its root.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session
          CMAKE_FIND_ROOT_PATH_BOTH REQUIRED)
find_path(JSON_INCLUDE nlohmann/json.hpp CMAKE_FIND_ROOT_PATH_BOTH REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h CMAKE_FIND_ROOT_PATH_BOTH REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
# It is always shared. That hides its copy of onnxruntime's wrappers from an application that uses them too.
add_library(graphgear SHARED ${sources})
target_include_directories(graphgear PUBLIC include PRIVATE src)
target_include_directories(graphgear SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE} ${JSON_INCLUDE} ${XXHASH_INCLUDE})
target_compile_definitions(graphgear PRIVATE ORT_API_MANUAL_INIT
                                             GRAPHGEAR_ONNXRUNTIME_LIBRARY="${GRAPHGEAR_ONNXRUNTIME_LIBRARY}"
                                             GRAPHGEAR_QNN_LIBRARY="${GRAPHGEAR_QNN_LIBRARY}")
target_link_libraries(graphgear PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(graphgear PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_library(npy OBJECT tool/npy.cpp)
target_link_libraries(npy PUBLIC graphgear)
add_executable(graphgear-run tool/arguments.cpp tool/comparison.cpp tool/main.cpp)
target_link_libraries(graphgear-run PRIVATE npy)

if(GRAPHGEAR_SANITIZE)
    add_executable(graphgear-fuzz fuzz/main.cpp)
    target_link_libraries(graphgear-fuzz PRIVATE npy)
endif()
if(GRAPHGEAR_BENCHMARK)
    add_executable(graphgear-bench bench/main.cpp)
    target_include_directories(graphgear-bench SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
    target_link_libraries(graphgear-bench PRIVATE npy ${CMAKE_DL_LIBS})
endif()

foreach(example run_request generate)
    add_executable(${example} examples/${example}.c)
    target_link_libraries(${example} PRIVATE graphgear)
endforeach()

set(GRAPHGEAR_RKNN_SDK "" CACHE PATH "Rockchip's folder librknn_api. With it, graphgear-run runs builds for RKNN.")
if(GRAPHGEAR_RKNN_SDK)
    find_path(RKNN_INCLUDE rknn_api.h HINTS ${GRAPHGEAR_RKNN_SDK}/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    find_library(RKNN_LIBRARY rknnrt HINTS ${GRAPHGEAR_RKNN_SDK} PATH_SUFFIXES ${ANDROID_ABI} ${CMAKE_SYSTEM_PROCESSOR}
                 NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    add_library(graphgear-rockchip STATIC adapters/rockchip.c)
    target_include_directories(graphgear-rockchip PUBLIC adapters PRIVATE ${RKNN_INCLUDE})
    target_compile_definitions(graphgear-rockchip INTERFACE GRAPHGEAR_ROCKCHIP)
    target_link_libraries(graphgear-rockchip PUBLIC graphgear PRIVATE ${RKNN_LIBRARY})
    target_link_libraries(graphgear-run PRIVATE graphgear-rockchip)
endif()
