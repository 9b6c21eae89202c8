#pragma once

// What metal-cpp needs of Apple's SDK. The build makes each header that it includes lead here.

#include <cmath>
#include <cstddef>
#include <cstdint>

using SEL = const char*;
struct objc_object {};
using id = objc_object*;
using CFTypeRef = const void*;
using CFTimeInterval = double;
using IOSurfaceRef = struct IOSurface*;
using dispatch_queue_t = struct dispatch_queue*;
using dispatch_data_t = struct dispatch_data*;
using kern_return_t = int;
using task_id_token_t = unsigned;

extern "C" {
void* emulator_class(const char* name);
void (*emulator_method(const void* receiver, SEL selector))();
long emulator_live_objects();
}

#define sel_registerName(name) name
#define objc_lookUpClass emulator_class
#define objc_getProtocol emulator_class
// metal-cpp casts the address of these to a method's type, in a function that has the receiver and the selector.
#define objc_msgSend (*emulator_method(pObj, selector))
#define objc_msgSend_fpret objc_msgSend
#define objc_msgSend_stret objc_msgSend
