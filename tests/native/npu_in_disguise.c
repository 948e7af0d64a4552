/* onnxruntime's library, but it takes the emulator for an NPU, and prints what it is told of sessions. */
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>

static const OrtApiBase* real_base;
static const OrtApi* real;

static OrtHardwareDeviceType npu(const OrtHardwareDevice* device) { return OrtHardwareDeviceType_NPU; }

static OrtStatus* make(const OrtEnv* env, const char* path, const OrtSessionOptions* options, OrtSession** session) {
    OrtStatus* status = real->CreateSession(env, path, options, session);
    printf("made %p\n", (void*)*session);
    return status;
}

static void release(OrtSession* session) {
    printf("freed %p\n", (void*)session);
    real->ReleaseSession(session);
}

static const OrtApi* get_api(uint32_t version) {
    static OrtApi api;
    api = *real;
    api.HardwareDevice_Type = npu;
    api.CreateSession = make;
    api.ReleaseSession = release;
    return &api;
}

const OrtApiBase* OrtGetApiBase(void) {
    static OrtApiBase base;
    const OrtApiBase* (*get_base)(void) = dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), "OrtGetApiBase");
    real_base = get_base();
    real = real_base->GetApi(ORT_API_VERSION);
    base = (OrtApiBase){get_api, real_base->GetVersionString};
    return &base;
}
