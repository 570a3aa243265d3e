
; Asynchronous copies. This goes on from runtime.ll. A copy is checked as a write when it is issued, and its cell
; is then in flight until its thread has waited for its group. Other threads need a barrier after that wait.

define internal ptr @queue(ptr %site, i64 %thread, i64 %place) alwaysinline {
  %clock = call ptr @array(ptr %site, i64 $clock)
  %queues = call ptr @array(ptr %clock, i64 $queues)
  %start = mul i64 %thread, $queue_words
  %index = add i64 %start, %place
  %address = call ptr @word(ptr %queues, i64 %index)
  ret ptr %address
}

define $linkage void @commit(ptr %site) alwaysinline {
  %thread = call i64 @thread(ptr %site)
  %committed.at = call ptr @queue(ptr %site, i64 %thread, i64 $committed)
  %committed = load i64, ptr %committed.at
  %more = add i64 %committed, 1
  store i64 %more, ptr %committed.at
  ret void
}

; How many of a thread's groups had landed at the last barrier.
define internal i64 @published(ptr %site, i64 %thread) alwaysinline {
  %waited.at = call ptr @queue(ptr %site, i64 %thread, i64 $waited_at)
  %waited = load i64, ptr %waited.at
  %barrier = call i64 @clock(ptr %site, i64 $barrier)
  %is_before = icmp slt i64 %waited, %barrier
  %place = select i1 %is_before, i64 $landed, i64 $published
  %count.at = call ptr @queue(ptr %site, i64 %thread, i64 %place)
  %count = load i64, ptr %count.at
  ret i64 %count
}

define $linkage void @wait(ptr %site, i64 %pending) alwaysinline {
  %thread = call i64 @thread(ptr %site)
  %published = call i64 @published(ptr %site, i64 %thread)
  %published.at = call ptr @queue(ptr %site, i64 %thread, i64 $published)
  store i64 %published, ptr %published.at
  %now = call i64 @clock(ptr %site, i64 $now)
  %waited.at = call ptr @queue(ptr %site, i64 %thread, i64 $waited_at)
  store i64 %now, ptr %waited.at
  %committed.at = call ptr @queue(ptr %site, i64 %thread, i64 $committed)
  %committed = load i64, ptr %committed.at
  %awaited = sub i64 %committed, %pending
  %landed.at = call ptr @queue(ptr %site, i64 %thread, i64 $landed)
  %landed = load i64, ptr %landed.at
  %most = call i64 @llvm.smax.i64(i64 %landed, i64 %awaited)
  store i64 %most, ptr %landed.at
  ret void
}

; Report an access to a cell whose copy, made by this block, is not sure to have landed for this thread.
define $linkage void @check_landed(ptr %site, i64 %index, i64 %element) alwaysinline {
  %size = call i64 @get(ptr %site, i64 $size)
  %is_inside = icmp ult i64 %index, %size
  br i1 %is_inside, label %inside, label %done
inside:
  %copy.at = call ptr @item(ptr %site, i64 $groups, i64 %index)
  %copy = load i64, ptr %copy.at
  %is_copied = icmp ne i64 %copy, 0
  %is_open = call i1 @llvm.expect.i1(i1 %is_copied, i1 false)
  br i1 %is_open, label %copied, label %done
copied:
  %writer.at = call ptr @item(ptr %site, i64 $writers, i64 %index)
  %writer = load i64, ptr %writer.at
  %block = call i64 @clock(ptr %site, i64 $block_start)
  %is_ours = icmp sge i64 %writer, %block
  br i1 %is_ours, label %ours, label %done
ours:
  %group = lshr i64 %copy, $thread_bits
  %copier = and i64 %copy, $thread_mask
  %landed.at = call ptr @queue(ptr %site, i64 %copier, i64 $landed)
  %landed = load i64, ptr %landed.at
  %is_in_flight = icmp sgt i64 %group, %landed
  br i1 %is_in_flight, label %in_flight, label %awaited
in_flight:
  %held = call i64 @held(ptr %site, i64 %index)
  call void @report(ptr %site, i64 $in_flight, i64 %index, i64 %element, i64 %held)
  br label %done
awaited:
  %thread = call i64 @thread(ptr %site)
  %is_other = icmp ne i64 %thread, %copier
  %published = call i64 @published(ptr %site, i64 %copier)
  %is_late = icmp sgt i64 %group, %published
  br i1 %is_late, label %late, label %settled
settled:
  store i64 0, ptr %copy.at  ; every thread sees it from now on, so later accesses have nothing to check
  br label %done
late:
  br i1 %is_other, label %race, label %done
race:
  %stamp = add i64 %block, %copier
  call void @report(ptr %site, i64 $unpublished, i64 %index, i64 %element, i64 %stamp)
  br label %done
done:
  ret void
}

; Before any write to a buffer that asynchronous copies fill. Copying the same element again does no harm.
define $linkage void @issue(ptr %site, i64 %index, i64 %element, i64 %is_copy) alwaysinline {
  %size = call i64 @get(ptr %site, i64 $size)
  %is_inside = icmp ult i64 %index, %size
  br i1 %is_inside, label %inside, label %done
inside:
  %held = call i64 @held(ptr %site, i64 %index)
  %differs = icmp ne i64 %held, %element
  br i1 %differs, label %check, label %mark
check:
  call void @check_landed(ptr %site, i64 %index, i64 %element)
  br label %mark
mark:
  %thread = call i64 @thread(ptr %site)
  %committed.at = call ptr @queue(ptr %site, i64 %thread, i64 $committed)
  %committed = load i64, ptr %committed.at
  %group = add i64 %committed, 1
  %shifted = shl i64 %group, $thread_bits
  %copy = or i64 %shifted, %thread
  %kept = mul i64 %copy, %is_copy
  %copy.at = call ptr @item(ptr %site, i64 $groups, i64 %index)
  store i64 %kept, ptr %copy.at
  br label %done
done:
  ret void
}
